"""Reviews the jobs whose time has come, and those that have a success to count. It also delivers messages."""

import time
from collections.abc import Callable
from functools import partial
from math import inf

from tocsin.engine.burst import Burst
from tocsin.engine.service import Service
from tocsin.model.rows import NEVER, SECOND
from tocsin.ops import messages, reviews
from tocsin.ops.transactions import TransactionRunner
from tocsin.ops.unit_of_work import UnitOfWork

# Small enough that an urgent job, and on SQLite every other writer, never waits long for its turn.
BATCH = 400
DUE_IN_BURST = 8
URGENT = 2 * SECOND
PAUSE_SECONDS = 0.05
REST_PER_SECOND_OF_WORK = 2


class Planner(Service):
    """Runs on workers that do not plan too, to count their successes. Those reviews plan nothing."""

    def __init__(self, transactions: TransactionRunner, burst: Burst, poll: float) -> None:
        super().__init__()
        self._transactions = transactions
        self._burst = burst
        self._poll = poll

    def step(self) -> float:
        options, run, in_burst = self._transactions.options, self._transactions.run, self._burst.is_on
        local = options.local_schedules.keys() if options.may_plan else None
        backlog = self._transactions.store.read(partial(reviews.backlog, local=local))
        now, review_at, success_by, timeout_at, has_messages = backlog
        wait = inf if review_at is None else (review_at - options.due_by(now)) / SECOND
        reviewed = 0
        # Those that are still in time take turns with the late ones, so that no crowd of either holds up the other.
        for after, by in (now, now + URGENT if in_burst else NEVER), (-NEVER, now):
            if success_by is not None and success_by <= by:
                reviewed += self._review(partial(reviews.review_succeeded, after=after, by=by, limit=BATCH))
        if wait <= 0:
            # Many urgent successes mean an overload, in which only this review brings back a job that has fallen out.
            limit = max(DUE_IN_BURST, reviewed // 4) if in_burst else BATCH // 2
            due = self._review(partial(reviews.review_due, limit=limit))
            reviewed += 0 if in_burst else due
        if has_messages:
            reviewed += messages.deliver_new(self._transactions)
        if timeout_at is not None:
            wait = min(wait, (timeout_at - options.due_by(now)) / SECOND)
            reviewed += run(messages.wake_timed_out) if timeout_at <= options.due_by(now) else 0
        if reviewed:
            return 0
        if in_burst:
            self.stopped.wait(PAUSE_SECONDS)  # not to be cut short by the wake-up that follows each batch of outcomes
        # What is left is locked by another transaction, or can wait for the end of the burst.
        return PAUSE_SECONDS if wait <= 0 or success_by is not None or has_messages else min(wait, self._poll)

    def _review(self, use_case: Callable[[UnitOfWork], int]) -> int:
        """A batch makes more runs ready than one claim takes. If writers just took turns, most would expire unrun."""
        began = time.monotonic()
        reviewed = self._transactions.run(use_case)
        if self._transactions.store.has_one_writer:
            self._burst.wait_for_claims(REST_PER_SECOND_OF_WORK * (time.monotonic() - began))
        return reviewed
