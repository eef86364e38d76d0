"""The base of the engine's background threads, which no error stops (G6)."""

import re
import threading
import time
from abc import ABC, abstractmethod

from tocsin._util.log import log
from tocsin.errors import TocsinError, summary
from tocsin.model.findings import Finding

STUCK_SECONDS = 60


class Wakeup:
    """Cuts a service's pause short. It is made apart from the service, so that its wakers can be built first."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self.again_at = 0.0

    def __call__(self, again_in: float = 0) -> None:
        """With `again_in`, there is also a step no sooner than that."""
        if again_in:
            self.again_at = time.monotonic() + again_in
        if not self.event.is_set():
            self.event.set()


class Service(ABC):
    """Repeats `step` until it is stopped. After an error it backs off, and reports a problem until a step succeeds."""

    max_backoff = 1.0

    def __init__(self, wakeup: Wakeup | None = None) -> None:
        self.name = re.sub(r"\B(?=[A-Z])", " ", type(self).__name__).lower()
        self.stopped = threading.Event()
        self.wake = wakeup or Wakeup()
        self._thread: threading.Thread | None = None
        self._failure: str | None = None
        self._busy_since: float | None = None

    @abstractmethod
    def step(self) -> float:
        """Do what there is to do, and return the seconds until the next step: 0 only if something was done."""

    def start(self) -> None:
        thread = threading.Thread(target=self._repeat, name=f"tocsin-{self.name}", daemon=True)
        thread.start()
        self._thread = thread

    def stop(self) -> None:
        self.stopped.set()
        self.wake()

    def join(self, timeout: float) -> None:
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(max(timeout, 0))

    def problem(self) -> Finding | None:
        if self._busy_since is not None and (busy := time.monotonic() - self._busy_since) > STUCK_SECONDS:
            return Finding(f"the {self.name} has been stuck for {busy:.0f} s", "service_stuck", self.name)
        return (
            Finding(f"the {self.name} is failing: {self._failure}", "service_failing", self.name)
            if self._failure
            else None
        )

    def _repeat(self) -> None:
        backoff = 0.0
        while not self.stopped.is_set():
            self.wake.event.clear()
            began = self._busy_since = time.monotonic()
            try:
                pause = self.step()
            except BaseException as error:
                self._busy_since = None
                self._note_failure(error)
                backoff = min(max(2 * backoff, 0.02), self.max_backoff)
                self.stopped.wait(backoff)
                continue
            self.note_success()
            self._busy_since, backoff = None, 0.0
            if began < self.wake.again_at:
                pause = min(pause, self.wake.again_at - time.monotonic())
            if pause > 0 and not self.stopped.is_set():
                self.wake.event.wait(pause)

    def note_success(self) -> None:
        if self._failure is not None:
            log.warning("the %s is working again", self.name)
            self._failure = None

    def _note_failure(self, error: BaseException) -> None:
        expected = isinstance(error, TocsinError)
        failure = str(error) if expected else summary(error)
        if self._failure is None and not self.stopped.is_set():
            log.error("the %s will keep trying: %s", self.name, failure, exc_info=None if expected else error)
        self._failure = failure
