"""Runs handlers: functions in threads, coroutines on an event loop."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tocsin.aio import in_thread
from tocsin.engine import invoke
from tocsin.engine.attempt import Attempt
from tocsin.engine.authorize import refusal
from tocsin.engine.catalog import Authorize
from tocsin.engine.child import run_in_child
from tocsin.ops.finish import Report
from tocsin.rules.outcomes import Outcome
from tocsin.threads import ThreadPool


class Runner:
    """`loop` is the host's; without one the runner starts its own when it first needs it."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop | None, authorize: Authorize | None, on_end: Callable[[Report], None]
    ) -> None:
        self.active: set[Attempt] = set()
        self.on_free_slot: Callable[[], None] = lambda: None
        self.on_authorized: Callable[[Sequence[Attempt]], None] = lambda _: None
        self._loop = loop
        self._own_loop: tuple[threading.Thread, asyncio.Future[None]] | None = None
        self._loop_lock = threading.Lock()
        self._authorize = authorize
        self._on_end = on_end
        self._threads = ThreadPool("tocsin-handler")
        self._coroutines: set[asyncio.Task[None]] = set()  # a loop keeps only weak references

    def start(self, attempts: Sequence[Attempt]) -> None:
        self.active.update(attempts)
        on_loop: list[Attempt] = []
        in_threads: list[Attempt] = []
        for attempt in attempts:
            (on_loop if attempt.entry.task._is_async and not attempt.policy.process else in_threads).append(attempt)
        self._hand_to(lambda: self._event_loop().call_soon_threadsafe(self._spawn, on_loop), on_loop)
        self._hand_to(lambda: self._threads.submit([partial(self._run, attempt) for attempt in in_threads]), in_threads)

    def close(self) -> None:
        self._threads.close()
        if self._own_loop is not None:
            thread, closing = self._own_loop
            closing.get_loop().call_soon_threadsafe(closing.set_result, None)
            thread.join(1)

    def end(self, attempt: Attempt, outcome: Outcome) -> None:
        attempt.has_ended = True
        # In this order, so that an attempt is always in one place or the other.
        self._on_end(Report(attempt.run, attempt.policy, outcome, time.monotonic(), attempt.output))
        self.active.discard(attempt)
        self.on_free_slot()

    def _hand_to(self, executor: Callable[[], object], attempts: Sequence[Attempt]) -> None:
        try:
            if attempts:
                executor()
        except RuntimeError as error:  # the host's loop has closed, or the system has no more threads
            for attempt in attempts:
                self.end(attempt, invoke.raised(attempt, error))

    def _run(self, attempt: Attempt) -> None:
        try:
            outcome = self._refusal(attempt) or (
                run_in_child(attempt) if attempt.policy.process else contextvars.Context().run(invoke.call, attempt)
            )
        except BaseException as error:
            outcome = invoke.raised(attempt, error)
        self.end(attempt, outcome)

    def _spawn(self, attempts: Sequence[Attempt]) -> None:
        loop = asyncio.get_running_loop()
        for attempt in attempts:
            self._coroutines.add(loop.create_task(self._run_async(attempt)))

    async def _run_async(self, attempt: Attempt) -> None:
        outcome = Outcome("unstarted") if self._authorize else None
        try:
            if self._authorize:
                outcome = await in_thread(partial(self._refusal, attempt))
            outcome = outcome or await invoke.call_async(attempt)
        finally:
            self._coroutines.discard(asyncio.current_task())
            self.end(attempt, outcome or Outcome("unstarted"))

    def _refusal(self, attempt: Attempt) -> Outcome | None:
        if self._authorize is None:
            return None
        outcome = refusal(attempt, self._authorize, self._event_loop)
        if outcome is None and attempt.stop_reason == "timeout":  # or a slow hook would be asked again for ever
            outcome = invoke.timed_out(attempt)
        if outcome is None or outcome.kind == "errored":  # a hook that raises has used an attempt
            self.on_authorized([attempt])
        return outcome

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._loop_lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                closing = self._loop.create_future()
                thread = threading.Thread(target=_spin, args=[self._loop, closing], name="tocsin-loop", daemon=True)
                self._own_loop = thread, closing
                thread.start()
            return self._loop


def _spin(loop: asyncio.AbstractEventLoop, closing: "asyncio.Future[None]") -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        asyncio.set_event_loop(loop)
        while not closing.done():
            # A task that a handler left behind can still throw SystemExit through the loop, or stop it.
            with suppress(BaseException):
                loop.run_until_complete(closing)
