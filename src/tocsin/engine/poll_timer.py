"""Decides when the dispatcher polls the queue and when it claims."""

import time
from math import inf
from typing import NamedTuple

from tocsin.engine.pacing import Pacing
from tocsin.model.rows import SECOND
from tocsin.ops.claims import QueuePeek

# While claims keep finding runs, the store is still polled this often, for timed runs and other queues.
BUSY_POLL_SECONDS = 0.05
# The last poll comes this long before a run is due, which leaves only the claim for the instant itself.
LEAD_SECONDS = 0.006


class NextPoll(NamedTuple):
    wait: float  # the seconds until there may be something to claim; 0 is now
    ahead_to: int | None = None  # the instant of a timed run, in the store's time, if the claim is to come before it


class PollTimer:
    """Remembers what the last poll found. All times but `ahead_to` are by `time.monotonic()`."""

    def __init__(self, pacing: Pacing) -> None:
        self._timer_at = inf  # when a timed run is due, if that is soon or past
        self._pacing = pacing
        self._busy_until = -inf
        self._hinted = self._was_idle = False
        self._empty_rounds = 0

    @property
    def is_busy(self) -> bool:
        """Whether runs are known to be waiting, so that a claim needs no poll."""
        return time.monotonic() < self._busy_until

    @property
    def is_timer_due(self) -> bool:
        return time.monotonic() >= self._timer_at

    def take_timer(self, *, early: bool) -> float:
        """When the timed run is due that the coming claim is to make ready; infinity if there is none."""
        timer_at = self._timer_at
        if early or self.is_timer_due:
            self._timer_at = inf
        return timer_at

    def end_busy(self) -> None:
        self._busy_until = -inf

    def forget_poll(self) -> None:
        """With no slot free, the queue changes unseen, so the next claim must not be a guess."""
        self._was_idle = False

    def hint(self) -> None:
        """Another process says that there is work."""
        self._hinted = True

    def may_skip_poll(self) -> bool:
        """A claim is quicker than a poll and a claim. Guess on a hint or a timer, if the last poll found nothing."""
        hinted, self._hinted = self._hinted, False
        if skips := self._was_idle and (hinted or self.is_timer_due):
            self._was_idle = False
        return skips

    def after_poll(self, peek: QueuePeek, *, has_work: bool, may_claim_ahead: bool) -> NextPoll:
        self._was_idle, self._timer_at = not has_work, inf
        if has_work:
            self._busy_until = time.monotonic() + BUSY_POLL_SECONDS
            return NextPoll(0)
        self._empty_rounds, self._busy_until = 0, -inf
        wait = inf if peek.next_at is None else (peek.next_at - peek.now) / SECOND
        if not self._pacing.follows_real_time:
            return NextPoll(min(max(wait, LEAD_SECONDS), self._pacing.poll))
        if wait > LEAD_SECONDS:
            return NextPoll(min(wait - LEAD_SECONDS, self._pacing.poll))
        self._timer_at = time.monotonic() + wait
        return NextPoll(0, peek.next_at) if may_claim_ahead and self._pacing.claims_ahead else NextPoll(max(wait, 1e-5))

    def note_progress(self) -> None:
        self._empty_rounds = 0

    def after_round(self, *, in_vain: bool) -> float:
        """The pause before the next poll. It grows while another instance is quicker, or has locked what is due."""
        self._empty_rounds += in_vain
        if not in_vain or self._empty_rounds < 2:
            return 0
        self.end_busy()
        return min(0.001 * 2.0 ** min(self._empty_rounds, 7), self._pacing.poll)
