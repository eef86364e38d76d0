"""`current()`: what a handler knows of its run."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Protocol

from tocsin._util.aio import awaitable
from tocsin._util.digests import digest
from tocsin._util.secrets import Secrets
from tocsin._util.sizes import Sizes
from tocsin._util.times import Duration, Instant, from_micros, parse_duration, parse_instant, parse_zone, to_micros
from tocsin.errors import BadInput, TocsinError, short_repr
from tocsin.handlers.app import App
from tocsin.handlers.waits import Steps, Wait, waits
from tocsin.model.rows import RunRow, dumps, loads
from tocsin.model.steps import ChildCall, StepRow

if TYPE_CHECKING:
    from sqlalchemy import Connection


class Handle(Protocol):
    """What stands behind `current()`: an attempt in this process, one in a parent process, or a test."""

    run: RunRow
    app: App | None

    @property
    def keeps_logs(self) -> bool: ...
    @property
    def secrets(self) -> Secrets: ...
    def look_for_stop(self) -> bool: ...
    def save(self, checkpoint: object) -> None: ...
    def transaction(self) -> AbstractContextManager["Connection"]: ...
    def steps(self) -> Steps | None: ...
    def set_progress(self, done: float, total: float | None, note: str | None) -> None: ...
    def write_log(self, text: str, is_output: bool) -> None: ...
    def report(self, output: str, exit_code: int | None) -> None: ...


current_attempt: ContextVar[Handle] = ContextVar("tocsin_run")
current_step: ContextVar[StepRow | None] = ContextVar("tocsin_step", default=None)


class Context:
    """The run that a handler is working on, as `current()` gives it."""

    def __init__(self, source: Handle) -> None:
        self._source = source
        self._run = source.run

    @property
    def run_id(self) -> int:
        """The id of the run, which stays the same through retries and recoveries."""
        return self._run.id

    @property
    def job(self) -> str | None:
        """The job's name, or None if the run belongs to no job."""
        return self._run.job

    @property
    def task(self) -> str:
        """The task's name."""
        return self._run.task

    @property
    def scheduled_for(self) -> datetime:
        """The occurrence, in the job's zone. For a run that is no occurrence, the time it was asked for."""
        return self._local(self._run.scheduled_for)

    @property
    def previous(self) -> datetime | None:
        """The occurrence before this one, whether or not it ran."""
        previous = self._run.notes.get("previous")
        return None if previous is None else self._local(previous)

    @property
    def attempt(self) -> int:
        """1 for the first, and again after `Continue`, `Await` or `app.retry`."""
        return self._run.attempt

    @property
    def checkpoint(self) -> Any:
        """What was last saved, or None."""
        return loads(self._run.checkpoint)

    @property
    def input(self) -> dict[str, Any] | None:
        """What `provide` gave after the last `Await`."""
        return self._run.notes.get("input")

    @property
    def metadata(self) -> Any:
        """The job's option `metadata`."""
        return self._run.notes.get("metadata", {})

    @property
    def principal(self) -> str | None:
        """Whose job this is, if it is guarded."""
        return self._run.notes.get("principal")

    @property
    def context(self) -> Any:
        """The context of the caller that made the job, if it is guarded."""
        return self._run.notes.get("context")

    @property
    def caller(self) -> Any:
        """The `Caller` that made this job, to schedule more within the same limits. None if the job is not guarded."""
        notes, app = self._run.notes, self._source.app
        return app.caller_of(notes) if app is not None and notes.get("caller") else None

    @property
    def cancelled(self) -> bool:
        """True once the handler should stop: on a timeout, a cancel, a shutdown or a lost lease."""
        return self._source.look_for_stop()

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt of a run or, inside a step, of that step."""
        key = f"{self._run.id}-{self._run.listed_at}"  # the time keeps apart equal ids of different stores
        if (step := current_step.get()) is None:
            return key
        # A step that `from_step` has discarded is meant to have its effect again.
        notes = self._run.notes
        rewinds = sum(start <= step.position for start in notes.get("rewinds") or ())
        which = dumps([step.name, step.number, step.step_key, notes.get("earlier_steps"), rewinds])
        return f"{key}-{digest(which)}"

    @awaitable
    def save(self, checkpoint: object) -> None:
        """Store a checkpoint for a retry or a resume. Raises `ClaimLost` if this attempt no longer owns the run."""
        self._source.save(checkpoint)

    @awaitable
    def progress(self, done: float, total: float | None = None, note: str | None = None) -> None:
        """Say how far the work has come, for people to watch as `Run.progress`. It never waits for the store."""
        amounts = _amount(done, "done"), None if total is None else _amount(total, "total")
        self._source.set_progress(*amounts, None if note is None else str(note))

    def transaction(self) -> AbstractContextManager["Connection"]:
        """A transaction in the store's database that commits, with any `save` in it, only if the run is still ours."""
        return self._source.transaction()

    @waits
    def sleep(self, duration: Duration, *, name: str = "sleep") -> Wait:
        """Go on after `duration`. Like every wait it holds no slot: the handler unwinds, and is replayed later."""
        return Wait("sleep", self._sizes.name(name, "name"), parse_duration(duration, "duration"))

    @waits
    def sleep_until(self, instant: Instant, *, name: str = "sleep") -> Wait:
        """Go on at `instant`, which with no offset is read in the run's zone."""
        until = parse_instant(instant, parse_zone(self._run.notes.get("tz") or "UTC"), "instant")
        return Wait("sleep", self._sizes.name(name, "name"), until=to_micros(until))

    @waits
    def receive(
        self, topic: str, timeout: Duration | None = None, model: Any = None, *, name: str | None = None
    ) -> Wait:
        """The value of the oldest message on `topic`, rebuilt as `model`. Raises `WaitTimeout` after `timeout`."""
        topic, limit = self._sizes.name(topic, "topic"), None if timeout is None else parse_duration(timeout, "timeout")
        name = f"receive {topic}" if name is None else self._sizes.name(name, "name")
        return Wait("receive", name, limit, topic=topic, model=model)

    @waits
    def gather(self, calls: Iterable[ChildCall], return_errors: bool = False, *, name: str = "gather") -> Wait:
        """The results of child runs, in order, once all have finished. Each call is a `task.call(…)`.

        If one has not succeeded it raises `StepFailed`, or with `return_errors` gives that in place of the result.
        """
        given: list[Any] = [*calls] if isinstance(calls, Iterable) else [None]
        if not all(isinstance(call, ChildCall) for call in given):
            raise BadInput(f"gather takes a list of task.call(…), not {short_repr(calls)}")
        self._sizes.runs(len(given), "gather")
        return Wait("gather", self._sizes.name(name, "name"), calls=given, return_errors=return_errors)

    @property
    def _sizes(self) -> Sizes:
        return Sizes() if self._source.app is None else self._source.app.settings.sizes

    def _steps(self) -> Steps:
        if (steps := self._source.steps()) is None:
            raise TocsinError("context() has no store, so it cannot wait: run the handler with sandbox() and tick()")
        return steps

    def _local(self, micros: int) -> datetime:
        return from_micros(micros).astimezone(parse_zone(self._run.notes.get("tz") or "UTC"))


def _amount(value: Any, what: str) -> float:
    """As a plain number, also from a `Decimal` or one of NumPy's."""
    if type(value) is int or isinstance(value, Real | Decimal):
        with suppress(ArithmeticError, ValueError):
            if 0 <= float(value) < 2**63:
                return int(value) if type(value) is int or isinstance(value, Integral) else float(value)
    raise BadInput(f"bad {what} {short_repr(value)} for progress: give a number, 0 or more")


def current() -> Context:
    """The run that this handler is working on."""
    try:
        return Context(current_attempt.get())
    except LookupError:
        raise TocsinError("current() works only inside a run: in a test, use tocsin.testing.context()") from None
