"""Decides when the dispatcher polls the queue and when it claims."""

import time
from math import inf
from typing import NamedTuple

from tocsin.engine.pacing import Pacing
from tocsin.model.rows import SECOND
from tocsin.ops.claims import QueuePeek

# While claims come back full, the queue is still polled this often, for timed runs.
BUSY_POLL_SECONDS = 0.05
# The last poll comes this long before a run is due, which leaves only the claim for the instant itself.
LEAD_SECONDS = 0.006


class NextPoll(NamedTuple):
    wait: float  # the seconds until there may be something to claim
    ahead_to: int | None = None  # the instant of a timed run, in the store's time, if the claim is to come before it


class PollTimer:
    """Remembers what the last poll found. All times but `ahead_to` are by `time.monotonic()`."""

    def __init__(self, pacing: Pacing) -> None:
        self.timer_at = inf  # when a timed run is due, if that is soon or past
        self._pacing = pacing
        self._busy_until = -inf
        self._hinted = self._has_polled = False
        self._empty_claims = 0

    @property
    def is_busy(self) -> bool:
        """Whether runs are known to be waiting, so that a claim needs no poll."""
        return time.monotonic() < self._busy_until

    def end_busy(self) -> None:
        self._busy_until = -inf

    def hint(self) -> None:
        """Another process says that there is work."""
        self._hinted = True

    def may_skip_poll(self) -> bool:
        """For a hint or a timer, but never twice in a row: a stream of hints must not keep timed runs waiting."""
        hinted, self._hinted = self._hinted, False
        if skips := self._has_polled and (hinted or time.monotonic() >= self.timer_at):
            self._has_polled = False
        return skips

    def after_poll(self, peek: QueuePeek, *, may_claim_ahead: bool) -> NextPoll:
        self._has_polled, self.timer_at = True, -inf if peek.has_timed else inf
        if peek.has_timed or peek.has_work:
            self._busy_until = time.monotonic() + BUSY_POLL_SECONDS
            return NextPoll(0)
        self._empty_claims = 0
        wait = inf if peek.next_at is None else (peek.next_at - peek.now) / SECOND
        if not self._pacing.follows_real_time:
            return NextPoll(min(max(wait, LEAD_SECONDS), self._pacing.poll))
        if wait > LEAD_SECONDS:
            return NextPoll(min(wait - LEAD_SECONDS, self._pacing.poll))
        self.timer_at = time.monotonic() + wait
        return NextPoll(0, peek.next_at) if may_claim_ahead and self._pacing.claims_ahead else NextPoll(max(wait, 1e-5))

    def after_claim(self, *, in_vain: bool) -> float:
        """The pause. It grows while another instance is quicker, or holds a lock on what is due."""
        self._empty_claims = self._empty_claims + 1 if in_vain else 0
        return 0 if self._empty_claims < 2 else min(0.001 * 2 ** min(self._empty_claims, 7), self._pacing.poll)
