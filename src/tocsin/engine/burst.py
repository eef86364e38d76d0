"""Whether an instance is starting scheduled runs as fast as it can, so that the planner should give way to it."""

import threading
import time
from math import inf

LULL_SECONDS = 0.2
MAX_SECONDS = 10.0


class Burst:
    def __init__(self) -> None:
        self._began = self._latest = -inf
        self._caught_up = threading.Event()
        self._caught_up.set()

    def note_full_claim(self) -> None:
        self._caught_up.clear()
        now = time.monotonic()
        if now > self._latest + LULL_SECONDS:
            self._began = now
        self._latest = now

    def note_caught_up(self) -> None:
        self._caught_up.set()

    @property
    def is_on(self) -> bool:
        """Meanwhile, the reviews that can wait are put off."""
        return time.monotonic() < min(self._latest + LULL_SECONDS, self._began + MAX_SECONDS)

    def wait_for_claims(self, seconds: float) -> None:
        """Until they have caught up with the runs that are ready, but no longer than this."""
        if time.monotonic() < self._latest + LULL_SECONDS + seconds:  # or slow handlers have all the slots
            self._caught_up.wait(min(seconds, LULL_SECONDS))
