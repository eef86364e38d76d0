"""What a handler raises or returns, and what `authorize_run` answers, to steer a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from tocsin._util.schemas import schema_for
from tocsin._util.times import Duration, parse_duration
from tocsin.errors import BadInput, ClaimLost, short_repr


class Fail(Exception):
    """Raise it to fail the run at once, with no retry."""


class Skip(Exception):
    """Raise it, or return it from `authorize_run`, to record the run as skipped."""


class RetryAfter(Exception):
    """Raise it to be retried after `delay`, capped at the policy's `max_delay`. It uses an attempt."""

    def __init__(self, delay: Duration, why: str = "") -> None:
        super().__init__(delay, why)
        self.delay = parse_duration(delay, "delay")
        self.why = why

    def __str__(self) -> str:
        return self.why or f"asked for a retry in {self.delay}"


class Suspended(BaseException):
    """Unwinds a handler that has to wait, or must begin no more steps. Catching it changes nothing."""


def signal_in(error: BaseException) -> BaseException | None:
    """What a task group's errors ask for. A `Skip` counts only alone, or it would hide a real error."""
    members = _members(error) if isinstance(error, BaseExceptionGroup) else []
    for kind in (Suspended, ClaimLost, Fail):
        for member in (member for member in members if isinstance(member, kind)):
            return member
    if retries := [member for member in members if isinstance(member, RetryAfter)]:
        return max(retries, key=lambda retry: retry.delay)
    return members[0] if members and all(isinstance(member, Skip) for member in members) else None


def _members(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [member for part in error.exceptions for member in _members(part)]
    return [error]


@dataclass(init=False)
class Continue:
    """Return it to be called again with `checkpoint`, at once or `after` a while, with fresh attempts."""

    checkpoint: Any
    after: timedelta | None

    def __init__(self, checkpoint: object = None, after: Duration | None = None) -> None:
        self.checkpoint = checkpoint
        self.after = None if after is None else parse_duration(after, "after")


class InputSchema(dict[str, Any]):
    """Fields that are already a JSON Schema, as when a machine waits again."""


@dataclass(init=False)
class Await:
    """Return it to park the run until `provide` gives it `fields`. In a machine, `then` is the next state.

    With `on_timeout`, the run goes on in that state, or from that checkpoint, where it would have failed.
    """

    checkpoint: Any
    fields: Sequence[str] | type[BaseModel] | InputSchema
    timeout: timedelta | None
    then: Callable[..., Any] | None
    on_timeout: Any

    def __init__(
        self,
        checkpoint: object = None,
        fields: Sequence[str] | type[BaseModel] | InputSchema = (),
        timeout: Duration | None = None,
        *,
        then: Callable[..., Any] | None = None,
        on_timeout: object = None,
    ) -> None:
        if on_timeout is not None and timeout is None:
            raise BadInput("on_timeout needs a timeout")
        is_typed = isinstance(fields, InputSchema) or (isinstance(fields, type) and issubclass(fields, BaseModel))
        if not is_typed and not (isinstance(fields, list | tuple) and all(isinstance(name, str) for name in fields)):
            raise BadInput(f"bad fields {short_repr(fields)}: give a list of names or a pydantic model")
        self.checkpoint = checkpoint
        self.fields = fields
        self.timeout = None if timeout is None else parse_duration(timeout, "timeout")
        self.then = then
        self.on_timeout = on_timeout


@dataclass(frozen=True)
class Pause:
    """From `authorize_run`: skip the run and pause its job."""

    why: str


@dataclass(frozen=True)
class Cancel:
    """From `authorize_run`: cancel the run and end its job."""

    why: str


def input_schema(fields: Sequence[str] | type[BaseModel] | InputSchema) -> dict[str, Any]:
    """The JSON Schema that any process can hold awaited input against."""
    if isinstance(fields, InputSchema):
        return fields
    if isinstance(fields, type):
        return {"additionalProperties": False} | schema_for(fields)
    properties: dict[str, Any] = {name: {} for name in fields}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
