"""The store's clock, which is the only clock (G7)."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Protocol

from tocsin._util.times import to_micros
from tocsin.model.rows import SECOND

TRUSTED_SECONDS = 0.5


class Clock(Protocol):
    def now(self) -> datetime: ...


class StoreClock:
    """Asks the database now and then, and counts on from there with the monotonic clock.

    An answer is stamped on arrival, when it is already a little old, so the estimate errs on the late side.
    """

    def __init__(self, manual: Clock | None) -> None:
        self.manual = manual
        self._offset = 0  # the store's time less the monotonic clock's
        self._answered_at = float("-inf")
        self._latest = 0

    def now(self, ask: Callable[[], int] | None) -> int:
        """`ask` reads the database's time; it is absent where the database runs in this process."""
        if self.manual is not None:
            return to_micros(self.manual.now())
        if ask is None:
            return time.time_ns() // 1000
        if time.monotonic() - self._answered_at > TRUSTED_SECONDS:
            self._correct(ask)
        estimate = self._offset + _ticks()
        # A small correction must not turn time back, but a real step of the clock must.
        if not 0 < self._latest - estimate < SECOND:
            self._latest = estimate
        return self._latest

    def since(self, monotonic: float) -> int:
        """How much of the store's time has passed since a reading of `time.monotonic()`."""
        return 0 if self.manual is not None else int((time.monotonic() - monotonic) * SECOND)

    def _correct(self, ask: Callable[[], int]) -> None:
        """A slow answer says little, so it changes nothing that agrees with it.

        Taken at its word, it would backdate the next heartbeat, and the lease would end sooner than its owner thinks.
        """
        asked, answer, answered = _ticks(), ask(), _ticks()
        if not answer - answered <= self._offset <= answer - asked:
            self._offset = answer - answered
        self._answered_at = answered / SECOND


def _ticks() -> int:
    return time.monotonic_ns() // 1000
