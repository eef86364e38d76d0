"""A run's steps and the messages that it can receive: as they are stored, and as `Scheduler.steps` shows them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Final, Literal, NamedTuple, cast

from tocsin._util.secrets import masked
from tocsin._util.times import from_micros, in_utc
from tocsin._util.wording import counted
from tocsin.model.rows import CANCELLED, FAILED, FINISHED, RunRow, loads

MAX_STEPS = 10_000
WAITS: Final = "waiting"  # for its time, message or child runs, or to be retried

StepKind = Literal["step", "sleep", "receive", "gather"]
StepState = Literal["waiting", "succeeded", "failed", "cancelled"]


@dataclass(slots=True)
class StepRow:
    run_id: int
    position: int  # from 1, in the order in which the run began its steps
    kind: str
    name: str
    number: int | None  # from 1, among the calls of that name; none if it has a key
    step_key: str | None
    args_digest: str | None
    started_at: int
    state: str = WAITS
    attempts: int = 0
    wake_at: int | None = None  # the end of a sleep, the timeout of a receive, or the next attempt
    topic: str | None = None
    children: str | None = None  # JSON: for each run that it gathers, its id and, if it did not succeed, why
    finished_at: int | None = None
    last_begun: int | None = None  # the run's last position when it failed; a step after that may have undone it
    result: str | None = None
    reason: str | None = None
    error: str | None = None  # a traceback
    message_schema: str | None = None  # JSON: for a list of a receive's messages, if its model has secrets

    @property
    def label(self) -> str:
        which = f" (key {self.step_key!r})" if self.step_key else f" (call {self.number})" * (self.number != 1)
        return f"{self.name!r}{which}"

    @property
    def child_ids(self) -> list[int]:
        return [run_id for run_id, _ in loads(self.children, [])]

    def end(self, state: str, at: int) -> None:
        self.state, self.finished_at = state, max(at, self.started_at)


@dataclass(slots=True)
class MessageRow:
    topic: str
    value: str
    dedupe_key: str | None
    sent_at: int
    is_new: int | None = 1  # until a planner has looked for its receiver
    run_id: int | None = None  # its receiver
    id: int = 0


class ChildCall(NamedTuple):
    """What `task.call(…)` gives, for `gather`."""

    task: str
    args: str  # JSON
    positional: int | None = None


@dataclass(frozen=True)
class Step:
    """A step that has ended, or for which its run waits. It is first stored when its first attempt ends.

    Attributes:
        position: From 1, in the order in which the run began its steps.
        number: From 1, among the calls of that name. None if it has a key.
        state: `cancelled` if its run ended while it waited.
        result: With stars for what the model of a `receive` marks as secret.
        reason: Why it, or its last attempt, failed.
        error: The traceback.
        wakes_at: The end of a sleep, the timeout of a receive, or the next attempt.
        runs: The ids of those that it gathers.
        waits_for: In words, while it is waiting.
    """

    position: int
    kind: StepKind
    name: str
    number: int | None
    key: str | None
    state: StepState
    attempts: int
    started_at: datetime
    finished_at: datetime | None
    result: Any
    reason: str | None
    error: str | None = field(repr=False)
    wakes_at: datetime | None
    topic: str | None
    runs: list[int]
    waits_for: str | None


def waits_for(step: StepRow) -> str:
    until = step.wake_at and in_utc(step.wake_at)
    if step.kind == "receive":
        return f"a message on {step.topic!r}" + (f", until {until}" if until else "")
    if step.kind == "gather":
        return counted(len(step.child_ids), "child run")
    return f"the end of a sleep, at {until}" if step.kind == "sleep" else f"a retry of step {step.label}, at {until}"


def step_record(row: StepRow, run: RunRow) -> Step:
    state = CANCELLED if row.state == WAITS and run.state in FINISHED else row.state
    return Step(
        row.position,
        cast(StepKind, row.kind),
        row.name,
        row.number,
        row.step_key,
        cast(StepState, state),
        row.attempts,
        from_micros(row.started_at),
        None if row.finished_at is None else from_micros(row.finished_at),
        None if state == FAILED else masked([loads(row.result)], loads(row.message_schema, {}))[0],
        row.reason,
        row.error,
        None if row.wake_at is None else from_micros(row.wake_at),
        row.topic,
        row.child_ids,
        waits_for(row) if state == WAITS else None,
    )
