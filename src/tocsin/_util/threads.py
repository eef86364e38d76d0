"""A pool of daemon threads. The standard executor joins its own at exit, so a hung handler would hang the process."""

import threading
from collections.abc import Callable, Sequence
from math import inf
from queue import Empty, SimpleQueue

IDLE_SECONDS = 60


class ThreadPool:
    """Runs every piece of work without waiting for another, on as few threads as that takes, up to `most`."""

    def __init__(self, name: str, most: float = inf) -> None:
        self._name = name
        self._work: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._spare = 0  # threads that are waiting, less the work that is waiting for them
        self._may_start = most
        self._closed = False

    def submit(self, work: Sequence[Callable[[], object]]) -> None:
        """The work must not raise."""
        with self._lock:
            while self._spare < len(work) and self._may_start > 0:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._spare += 1
                self._may_start -= 1
            self._spare -= len(work)
            for item in work:
                self._work.put(item)

    def close(self) -> None:
        """Let the idle threads go now, and the busy ones when they finish."""
        with self._lock:
            self._closed = True
            for _ in range(self._spare):
                self._work.put(None)
            self._spare = 0

    def _serve(self) -> None:
        while True:
            try:
                work = self._work.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._may_start += 1
                        return
                continue
            if work is None:
                return
            work()
            del work
            with self._lock:
                if self._closed:
                    return
                self._spare += 1
