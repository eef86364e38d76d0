"""For testing your jobs without waiting."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any

from tocsin._util.secrets import Secrets
from tocsin._util.sizes import Sizes
from tocsin._util.times import Duration, Instant, from_micros, parse_duration, parse_instant, parse_zone, to_micros
from tocsin.errors import BadInput, Conflict, NotFound, TocsinError, short_repr, unknown
from tocsin.handlers.app import App
from tocsin.handlers.context import Context, current_attempt
from tocsin.handlers.providers import Provider, key_of
from tocsin.model.policy import read_names
from tocsin.model.records import Run
from tocsin.model.rows import RUNNING, RunRow
from tocsin.scheduler import Scheduler
from tocsin.scheduler.backend import Backend
from tocsin.scheduler.base import runtime_of
from tocsin.store.location import Location

__all__ = ["ManualClock", "context", "override", "sandbox", "simulate"]


class ManualClock:
    """A clock that moves only when told to. Give it to `Scheduler(clock=…)`, with any store.

    An instant with no offset is read in `tz`.
    """

    def __init__(self, start: Instant | None = None, *, tz: str = "UTC") -> None:
        self._zone = parse_zone(tz)
        self.set(datetime.now(UTC) if start is None else start)

    def now(self) -> datetime:
        """The time that it shows."""
        return self._now

    def set(self, t: Instant) -> None:
        """Move it to an instant, which may be an earlier one."""
        self._now = parse_instant(t, self._zone)

    def advance(self, duration: Duration) -> None:
        """Move it forward. Nothing runs until the next `tick()`."""
        self.set(self._now + parse_duration(duration))


@contextmanager
def sandbox(app: Scheduler, start: Instant | None = None, *, store: object = "memory") -> Iterator[ManualClock]:
    """Put an application on a throwaway store and a manual clock.

    Code that passes `connection=` needs `store`, its test database, in which the sandbox gets a namespace of its own.
    """
    runtime = runtime_of(app)
    if runtime.is_started:
        raise Conflict("a scheduler that is running cannot go into a sandbox: stop it first")
    clock = ManualClock(start, tz=runtime.settings.tz)
    throwaway = Backend(runtime.configuration, runtime.declarations, runtime.events, clock, Location(store))
    real, runtime.backend = runtime.backend, throwaway
    try:
        yield clock
    finally:
        app.stop()
        runtime.backend = real
        throwaway.close()


def simulate(
    app: Scheduler, duration: Duration, start: Instant | None = None, jobs: Sequence[Any] | None = None
) -> list[Run]:
    """Live through `duration` in a sandbox, calling the real handlers, and return the runs that were attempted.

    Inside a sandbox, and with no `start`, it goes on in that one. With `jobs`, only those are scheduled.
    """
    runtime, length = runtime_of(app), parse_duration(duration)
    entered = runtime.backend.sandbox and runtime.backend.clock
    with (
        nullcontext(entered) if isinstance(entered, ManualClock) and start is None else sandbox(app, start) as clock,
        nullcontext() if jobs is None else _only(app, set(read_names(jobs))),
        runtime.ticker() as ticker,
    ):
        end = clock.now() + length
        ticker.tick()
        while (due := ticker.next_due()) is not None and from_micros(due) <= end:
            clock.set(from_micros(due))
            ticker.tick()
        clock.set(end)
        return ticker.attempted()


@contextmanager
def _only(app: Scheduler, chosen: set[str]) -> Iterator[None]:
    states = {job.name: job.state for job in app.jobs()}
    for name in chosen - states.keys():
        raise BadInput(unknown("job", name, states))
    others = [name for name, state in states.items() if state == "active" and name not in chosen]
    for name in others:
        app.pause(name)
    try:
        yield
    finally:
        for name in others:
            with suppress(NotFound):  # a handler removed it
                app.resume(name)


def override(app: Scheduler, provider: Callable[..., Any], fake: object) -> AbstractContextManager[object]:
    """Replace a provider or a setup with another, or with a value that is not callable.

    It holds from this call on, and a `with` block ends it.
    """
    if not callable(provider):
        raise BadInput(f"bad provider {short_repr(provider)}: give the function that Depends names")
    overrides, key, undo = runtime_of(app).setups.overrides, key_of(provider), ExitStack()
    if key in overrides:
        undo.callback(overrides.__setitem__, key, overrides[key])
    else:
        undo.callback(overrides.pop, key, None)
    overrides[key] = Provider(fake if callable(fake) else lambda: fake)
    return undo


class _FakeAttempt:
    app: App | None = None
    keeps_logs = False

    def __init__(self, run: RunRow, cancelled: bool) -> None:
        self.run = run
        self.secrets = Secrets()
        self._cancelled = cancelled

    def look_for_stop(self) -> bool:
        return self._cancelled

    def save(self, checkpoint: object) -> None:
        self.run.checkpoint = Sizes().json(checkpoint, "the checkpoint")

    def set_progress(self, done: float, total: float | None, note: str | None) -> None:
        """Nobody watches it."""

    def write_log(self, text: str, is_output: bool) -> None:
        """There is no store to keep it."""

    def report(self, output: str, exit_code: int | None) -> None:
        self.run.note(output=output, exit_code=exit_code)

    def steps(self) -> None:
        """So a step is a plain function."""

    def transaction(self) -> Any:
        raise TocsinError("context() has no store, so no transaction: run the handler with sandbox() and tick()")


@contextmanager
def context(
    scheduled_for: Instant | None = None,
    *,
    tz: str | None = None,
    run_id: int = 1,
    job: str | None = None,
    task: str = "test",
    previous: Instant | None = None,
    attempt: int = 1,
    checkpoint: object = None,
    input: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
    principal: str | None = None,
    context: object = None,
    cancelled: bool = False,
) -> Iterator[Context]:
    """Set `current()`, to call a handler directly. The zone is `tz`, else that of `scheduled_for`, else UTC."""
    zone = parse_zone(tz or getattr(getattr(scheduled_for, "tzinfo", None), "key", "UTC"))
    at = to_micros(datetime.now(UTC) if scheduled_for is None else parse_instant(scheduled_for, zone, "scheduled_for"))
    run = RunRow(run_id, task, job, "manual", RUNNING, 0, at, at, at, attempt=attempt)
    run.note(
        tz=zone.key,
        previous=None if previous is None else to_micros(parse_instant(previous, zone, "previous")),
        input=None if input is None else dict(input),
        metadata=metadata,
        principal=principal,
        context=context,
    )
    fake = _FakeAttempt(run, cancelled)
    fake.save(checkpoint)
    token = current_attempt.set(fake)
    try:
        yield Context(fake)
    finally:
        current_attempt.reset(token)
