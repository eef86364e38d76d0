"""Whether an instance is starting scheduled runs as fast as it can. Reviews that can wait then leave it the GIL."""

import time
from math import inf

LULL_SECONDS = 0.2
MAX_SECONDS = 10.0


class Burst:
    def __init__(self) -> None:
        self._began = self._latest = -inf

    def note_full_claim(self) -> None:
        now = time.monotonic()
        if now > self._latest + LULL_SECONDS:
            self._began = now
        self._latest = now

    @property
    def is_on(self) -> bool:
        return time.monotonic() < min(self._latest + LULL_SECONDS, self._began + MAX_SECONDS)
