"""Stops an instance without losing a run."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from math import inf

from tocsin._util.log import log
from tocsin.engine.attempt import Attempt
from tocsin.engine.event_thread import EventThread
from tocsin.engine.heartbeat import Heartbeat
from tocsin.engine.recorder import Recorder
from tocsin.engine.runner import Runner
from tocsin.engine.service import Service
from tocsin.engine.watchdog import stop_attempt
from tocsin.errors import TocsinError
from tocsin.handlers.handler import traits_of
from tocsin.ops.finish import Completion
from tocsin.ops.transactions import TransactionRunner
from tocsin.rules.outcomes import Outcome

# After the grace period: how long cancelled work gets to wind down, and the store to take the last outcomes.
THREAD_WIND_DOWN_SECONDS = 1.0
WIND_DOWN_SECONDS = 4.0
LAST_WRITES_SECONDS = 5.0


@dataclass
class Shutdown:
    """Claims no more, waits up to each run's grace, cancels what is left and hands it back."""

    grace: timedelta
    services: list[Service]  # all that were started
    intake: Sequence[Service]  # those that bring new work, and so stop first
    runner: Runner
    recorder: Recorder
    heartbeat: Heartbeat
    events: EventThread
    transactions: TransactionRunner
    wake_callback: Callable[[str], None]
    leave_setups: Callable[[], None]
    skips_grace: bool = False  # may be set while it waits, by a second signal
    _process: int = field(default_factory=os.getpid)
    _closing: threading.Lock = field(default_factory=threading.Lock)
    _closed: bool = False

    def run(self, *, exiting: bool = False) -> None:
        began = time.monotonic()
        for service in self.intake:
            service.stop()
        if self.wake_callback in self.transactions.wake_callbacks:
            self.transactions.wake_callbacks.remove(self.wake_callback)
        for service in self.intake:
            service.join(began + 1 - time.monotonic())
        if self.runner.active:
            log.info("stopping: waiting for the runs under way (%d) to finish", len(self.runner.active))
        stopped_at: dict[Attempt, float] = {}
        while [attempt for attempt in self.runner.active.copy() if self._waits_for(attempt, began, stopped_at)]:
            time.sleep(0.005)
        if exiting:
            self._abandon()
        elif self.runner.active:
            # A thread cannot be killed. It keeps its run, and so the lease, until it ends or the process does.
            self._flush()
            atexit.register(self._abandon)
            threading.Thread(target=self._close_when_idle, name="tocsin-closing", daemon=True).start()
        else:
            self._close()

    @contextmanager
    def on_error(self) -> Iterator[None]:
        """Around starting, which is all or nothing: the system may refuse a thread at any point."""
        try:
            yield
        except BaseException:
            self.skips_grace = True
            self.run()
            raise

    def _waits_for(self, attempt: Attempt, began: float, stopped_at: dict[Attempt, float]) -> bool:
        grace, now = self.grace if attempt.policy.grace is None else attempt.policy.grace, time.monotonic()
        if attempt not in stopped_at:
            if now < began + grace.total_seconds() and not self.skips_grace:
                return True
            stop_attempt(attempt, "shutdown")
            stopped_at[attempt] = now
        usual = WIND_DOWN_SECONDS if attempt.coroutine else THREAD_WIND_DOWN_SECONDS
        return now < stopped_at[attempt] + (traits_of(attempt.entry.handler.function).wind_down or usual)

    def _flush(self) -> bool:
        """Wait until the outcomes are written, for as long as the store keeps taking them."""
        if self.recorder not in self.services and self.recorder.unrecorded:  # `tick()` was interrupted
            self.services.append(self.recorder)
            self.recorder.start()
        fewest = deadline = inf
        while (left := self.recorder.unrecorded) and time.monotonic() < deadline:
            if left < fewest:
                fewest, deadline = left, time.monotonic() + LAST_WRITES_SECONDS
            time.sleep(0.002)
        return not left

    def _close(self) -> None:
        with self._closing:  # at exit, both the closing thread and the exit hook may come here
            if self._closed:
                return
            self._closed, recorded = True, self._flush()
            for service in self.services:
                service.stop()
            self.heartbeat.join(1)
            if recorded:  # if not, the lease runs out and another instance recovers those runs
                leaving = threading.Thread(target=self._leave, name="tocsin-leaving", daemon=True)
                try:
                    leaving.start()
                    leaving.join(LAST_WRITES_SECONDS)
                except RuntimeError:  # the interpreter is exiting
                    self._leave()
            for service in self.services:
                service.join(0.2)
            self.runner.close()
            self.events.close(LAST_WRITES_SECONDS)
            self.leave_setups()
            self.transactions.store.close()

    def _leave(self) -> None:
        try:
            self.heartbeat.leave()
        except TocsinError as error:
            log.warning("could not sign off, so the lease will run out by itself: %s", error)

    def _close_when_idle(self) -> None:
        while self.runner.active:
            time.sleep(0.02)
        with suppress(Exception):
            self._close()
        atexit.unregister(self._abandon)

    def _abandon(self) -> None:
        """The process is exiting, and its busy threads with it. The delay lets it be gone before their runs resume."""
        if os.getpid() == self._process:
            for attempt in self.runner.active.copy():
                outcome = Outcome("interrupted", delay=timedelta(seconds=1))
                self.recorder.submit(Completion(attempt.run, attempt.policy, outcome, time.monotonic()))
            self._close()
