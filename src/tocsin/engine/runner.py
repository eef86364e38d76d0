"""Runs handlers: functions in threads, coroutines on an event loop."""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial

from tocsin._util.aio import in_thread
from tocsin._util.log import log
from tocsin._util.loops import CannotRun, OwnLoop
from tocsin._util.threads import ThreadPool
from tocsin.engine import invoke
from tocsin.engine.attempt import Attempt
from tocsin.engine.authorize import refusal
from tocsin.engine.catalog import Authorize
from tocsin.engine.child_process import Children
from tocsin.engine.event_thread import EventThread
from tocsin.engine.recorder import Recorder
from tocsin.engine.service import Wakeup
from tocsin.errors import summary
from tocsin.model.findings import Finding
from tocsin.ops.finish import Completion
from tocsin.ops.unit_of_work import PendingEvent
from tocsin.rules.outcomes import Outcome

BACKOFF_SECONDS = 1.0
FAULT_SECONDS = 30.0


class Runner:
    """Holds the attempts under way. `loop` is the host's; without one, coroutines run on `own_loop`."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop | None,
        own_loop: OwnLoop,
        authorize: Authorize | None,
        recorder: Recorder,
        events: EventThread,
        wake_dispatcher: Wakeup,
        wake_watchdog: Wakeup,
        tick_run_ids: dict[int, None] | None,
    ) -> None:
        self.active: set[Attempt] = set()
        self._fault: Finding | None = None  # what last kept a handler from being called
        self._backs_off_until = 0.0
        self._recorder = recorder
        self._events = events
        self._wake_dispatcher = wake_dispatcher
        self._wake_watchdog = wake_watchdog
        self._tick_run_ids = tick_run_ids  # an ordered set
        self._loop = loop
        self.event_loop = own_loop.get if loop is None else lambda: loop
        self._authorize = authorize
        self._for_loop: deque[Attempt] = deque()  # until the loop takes them
        self._threads = ThreadPool("tocsin-handler")
        self._children = Children()
        self._coroutines: set[asyncio.Task[None]] = set()  # a loop keeps only weak references

    def start(self, attempts: Sequence[Attempt]) -> None:
        if self._tick_run_ids is not None:
            self._tick_run_ids |= dict.fromkeys(attempt.run.id for attempt in attempts)
        if self._authorize is None:
            self._announce(attempts)
        self.active.update(attempts)
        if any(attempt.policy.timeout for attempt in attempts):
            self._wake_watchdog()
        on_loop: list[Attempt] = []
        in_threads: list[Attempt] = []
        for attempt in attempts:
            (on_loop if attempt.entry.handler.is_async and not attempt.policy.process else in_threads).append(attempt)
        self._fault = None
        self._hand_to(lambda: self._send_to_loop(on_loop), on_loop)
        self._hand_to(lambda: self._threads.submit([partial(self._run, attempt) for attempt in in_threads]), in_threads)

    @property
    def fault(self) -> Finding | None:
        """It lapses, since once others have taken the runs, no later start may come to show that it is over."""
        return self._fault if time.monotonic() < self._backs_off_until + FAULT_SECONDS else None

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._backs_off_until

    def loop_problem(self) -> Finding | None:
        """Also hands back the attempts that the host's loop will now never begin."""
        loop = self._loop
        if loop is None or loop.is_running():
            return None
        while self._for_loop:
            with suppress(IndexError):
                self.end(self._for_loop.popleft(), Outcome("unstarted"))
        advice = "keep it running, as `async with app` or `lifespan` does, or call start() without .aio"
        return Finding(
            f"the event loop that started this instance has stopped, so no coroutine can run: {advice}", "loop_stopped"
        )

    def close(self) -> None:
        self._threads.close()
        self._children.close()

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        attempt.has_ended = True
        retried = attempt.entry.handler.retry_on
        if (
            outcome.kind == "errored"
            and outcome.error_types
            and retried is not None
            and not retried & outcome.error_types
        ):
            outcome.kind = "failed"
        if outcome.error:
            outcome.error = attempt.secrets.star(outcome.error)
        if outcome.reason and outcome.reason != "timeout":  # our own word, which programs compare with
            outcome.reason = attempt.secrets.star(outcome.reason)
        # Submitted before it leaves `active`, so that a shutdown never misses it in between.
        self._recorder.submit(Completion(attempt.run, attempt.policy, outcome, time.monotonic(), attempt.output))
        self.active.discard(attempt)
        self._wake_dispatcher()

    def _announce(self, attempts: Sequence[Attempt]) -> None:
        if self._events.publisher.wants("run.started"):
            events = [PendingEvent("run.started", attempt.run.job, copy(attempt.run)) for attempt in attempts]
            self._events.publish(events, max(attempt.run.started_at or 0 for attempt in attempts))

    def _hand_to(self, executor: Callable[[], object], attempts: Sequence[Attempt]) -> None:
        try:
            if attempts:
                executor()
        except (RuntimeError, CannotRun) as error:  # the system has no more threads
            self._hand_back(attempts, error)

    def _hand_back(self, attempts: Sequence[Attempt], error: BaseException) -> None:
        """The fault is this instance's, so it costs the runs no attempt, and another instance may take them (G9)."""
        self._backs_off_until = time.monotonic() + BACKOFF_SECONDS
        error = (error.__cause__ or error) if isinstance(error, CannotRun) else error
        self._fault = Finding(f"this instance cannot start handlers: {summary(error)}", "cannot_start_handlers")
        log.error("%s", self._fault)
        for attempt in attempts:
            self.end(attempt, Outcome("unstarted"))

    def _send_to_loop(self, attempts: Sequence[Attempt]) -> None:
        loop = self.event_loop()
        self._for_loop.extend(attempts)
        with suppress(RuntimeError):  # it has closed, which `loop_problem` deals with
            loop.call_soon_threadsafe(self._spawn)

    def _run(self, attempt: Attempt) -> None:
        try:
            if needs_child := attempt.needs_child:
                invoke.setups_of(attempt).refuse_overrides(attempt.entry.handler.arguments.needs.values())
            outcome = self._refusal(attempt) or (
                self._children.run(attempt)
                if needs_child
                else contextvars.Context().run(invoke.call, attempt, self.event_loop)
            )
        except (OSError, CannotRun) as error:  # no process, thread or loop; a handler's errors do not get here
            self._hand_back([attempt], error)
            return
        except BaseException as error:
            outcome = invoke.raised(attempt, error)
        self.end(attempt, outcome)

    def _spawn(self) -> None:
        loop = asyncio.get_running_loop()
        with suppress(IndexError):
            while True:
                running = self._run_async(self._for_loop.popleft())
                # A context of its own, as in a thread: nothing leaks in from whoever called `tick()`.
                self._coroutines.add(loop.create_task(running, context=contextvars.Context()))

    async def _run_async(self, attempt: Attempt) -> None:
        outcome = None
        try:
            if self._authorize:
                outcome = await in_thread(partial(self._refusal, attempt), self._threads)
            outcome = outcome or await invoke.call_async(attempt)
        except (RuntimeError, CannotRun) as error:  # no thread for the hook or a provider
            self._hand_back([attempt], error)
        finally:
            self._coroutines.discard(asyncio.current_task())
            if not attempt.has_ended:
                self.end(attempt, outcome or Outcome("unstarted"))

    def _refusal(self, attempt: Attempt) -> Outcome | None:
        if self._authorize is None:
            return None
        outcome = refusal(attempt, self._authorize, self.event_loop)
        if outcome is None and attempt.stop_reason == "timeout":  # or a slow hook would be asked again for ever
            outcome = invoke.timed_out(attempt)
        if outcome is None or outcome.kind == "errored":  # a hook that raises has used an attempt
            self._announce([attempt])
        return outcome
