"""What one attempt knows of its run's steps: which call is which, which are stored, and whether it must unwind.

The coroutines here serve threads too. Unless `awaited` they never suspend, so `run_here` can run them.
"""

import asyncio
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tocsin._util.aio import in_thread, running_loop
from tocsin._util.threads import ThreadPool
from tocsin.errors import ClaimLost, Conflict, StoreError, TocsinError
from tocsin.handlers.signals import Suspended
from tocsin.model.steps import MAX_STEPS, StepRow
from tocsin.rules.outcomes import Outcome

if TYPE_CHECKING:
    from tocsin.engine.attempt import Attempt

# For so long no step must begin or end before a wait unwinds the handler, and with it the other tasks or threads.
QUIET_ON_LOOP, QUIET_IN_THREAD = 0.005, 0.05
LONGEST_PAUSE = 0.1

T = TypeVar("T")
_caller: ContextVar[None] = ContextVar("tocsin_caller")


@cache
def _threads(_process_id: int) -> ThreadPool:
    return ThreadPool("tocsin-step")  # with a limit, long steps could keep others from starting


async def blocking(work: Callable[[], T], awaited: bool) -> T:
    return await in_thread(work, _threads(os.getpid())) if awaited else work()


class Identity(NamedTuple):
    name: str
    number: int | None
    key: str | None


class Journal:
    def __init__(self, attempt: "Attempt") -> None:
        self.last_position = attempt.run.steps or 0
        self._attempt = attempt
        self._lock, self._loading = threading.Lock(), threading.Lock()
        self._steps: dict[Identity, StepRow] | None = None if attempt.must_load_steps else {}
        self._calls: Counter[str] = Counter()
        self._callers: dict[str, Token[None]] = {}
        self._under_way: set[Identity] = set()
        self._changes = 0  # how often a step has begun or ended
        self._waits: dict[int, StepRow] = {}
        self._verdict: Outcome | None = None  # how the attempt ends, whatever the handler goes on to do
        self._is_closed = False

    def identify(self, name: str, key: str | None, advice: str) -> Identity:
        """Called where the handler makes the call, since the order of awaits may differ on a replay."""
        if key is not None:
            return Identity(name, None, key)
        with self._lock:
            try:
                if name in self._callers:
                    _caller.reset(self._callers[name])  # it refuses a token from another task's or thread's context
            except ValueError:
                problem = f"step {name!r} is called from several tasks or threads, whose order may differ on a replay"
                raise self.fail(f"{problem}: {advice}") from None
            self._callers[name] = _caller.set(None)
            self._calls[name] += 1
            return Identity(name, self._calls[name], None)

    @contextmanager
    def under_way(self, identity: Identity) -> Iterator[None]:
        with self._lock:
            self.check()
            if identity in self._under_way:
                raise self.fail(f"step {identity.name!r} is called twice at once with the key {identity.key!r}")
            self._under_way.add(identity)
            self._changes += 1
        try:
            yield
        finally:
            self._changes += 1
            self._under_way.discard(identity)

    @property
    def has_one_under_way(self) -> bool:
        return len(self._under_way) == 1

    async def find(self, identity: Identity, kind: str, digest: str | None, awaited: bool) -> tuple[StepRow, bool]:
        """The step, and whether this call begins it."""
        if self._steps is None:
            await blocking(self._load, awaited)
        assert self._steps is not None
        if (step := self._steps.get(identity)) is not None:
            if step.kind != kind or (digest and step.args_digest and digest != step.args_digest):
                advice = "move what varies, such as the time or a random choice, into a step"
                raise self.fail(f"step {step.label} was replayed with other arguments: {advice}")
            return step, False
        now = self._attempt.now()
        with self._lock:
            if self.last_position >= MAX_STEPS:
                raise self.fail(f"a run has at most {MAX_STEPS:,} steps: leave the rest of the work to other runs")
            self.last_position += 1
            step = StepRow(self._attempt.run.id, self.last_position, kind, *identity, digest, now)
        self._steps[identity] = step
        return step, True

    def _load(self) -> None:
        with self._loading:
            if self._steps is None:
                self._steps = {_identity_of(step): step for step in self.ask("load")}

    async def store(self, step: StepRow, awaited: bool) -> None:
        writer, stored = self._attempt.env.step_writer, False
        if writer is not None:
            writing = writer.submit(self._attempt.run, step)
            stored = await asyncio.wrap_future(writing) if awaited else writing.result()
        if not stored:
            await blocking(partial(self.ask, "put", step), awaited)
        self.remember(step)

    def remember(self, step: StepRow) -> None:
        assert self._steps is not None
        self._steps[_identity_of(step)] = step

    def ask(self, method: str, *arguments: object) -> Any:
        """Call the `StepStore`. The handler must not take our errors for a step's, and undo what may have succeeded."""
        try:
            return self._attempt.use_step_store(method, *arguments)
        except Conflict as error:
            raise self.fail(str(error)) from None
        except TocsinError as error:
            if isinstance(error, ClaimLost) or self._attempt.stop_reason is not None:
                raise self.interrupt() from None
            reason = f"a step could not be stored: {error}" if isinstance(error, StoreError) else str(error)
            raise self._halt(Outcome("errored", reason=reason, error=reason)) from None

    async def pause(self, step: StepRow, awaited: bool) -> None:
        """Suspend the run once no step is under way. It returns only if this step's time has come by then."""
        self._waits[step.position] = step
        is_alone = not awaited and threading.get_ident() == self._attempt.thread
        delay = 0 if is_alone else QUIET_ON_LOOP if awaited else QUIET_IN_THREAD
        try:
            while awaited or running_loop() is None:  # on a loop, blocking would keep the others from ending
                changes = self._changes
                await asyncio.sleep(delay) if awaited else time.sleep(delay)
                self.check()
                if step.wake_at is not None and step.wake_at <= self._attempt.now():
                    return
                if not self._under_way and changes == self._changes:
                    break
                delay = min(2 * delay + QUIET_ON_LOOP, LONGEST_PAUSE)
            raise self._halt(Outcome("waiting"))
        finally:
            if self._verdict is None:  # its time has come, or the handler has cancelled it
                self._waits.pop(step.position, None)

    def check(self) -> None:
        """No step begins in an attempt that is unwinding. So neither a wait nor a cancel runs an undo."""
        if self._verdict is not None or self._is_closed:
            raise Suspended
        if self._attempt.stop_reason is not None:
            raise self.interrupt()

    def fail(self, reason: str) -> Suspended:
        return self._halt(Outcome("failed", reason=reason, error=reason))

    def interrupt(self) -> Suspended:
        return self._halt(Outcome("interrupted"))

    def _halt(self, verdict: Outcome) -> Suspended:
        if self._verdict is None and not self._is_closed:
            self._verdict = verdict
        return Suspended()

    async def close(self, awaited: bool) -> None:
        """The handler has ended. The steps that it has left under way are still stored, and no others begin."""
        self._is_closed, delay = True, 0.001
        while self._under_way and self._attempt.stop_reason is None:
            await asyncio.sleep(delay) if awaited else time.sleep(delay)
            delay = min(2 * delay, LONGEST_PAUSE)

    @property
    def verdict(self) -> Outcome | None:
        if self._verdict is not None and self._verdict.kind == "waiting":
            return replace(self._verdict, waits=tuple(step for _, step in sorted(self._waits.copy().items())))
        return self._verdict


def _identity_of(step: StepRow) -> Identity:
    return Identity(step.name, step.number, step.step_key)
