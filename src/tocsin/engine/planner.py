"""Reviews the jobs whose time has come."""

from functools import partial

from tocsin.engine.rush import LULL_SECONDS, Rush
from tocsin.engine.service import Service
from tocsin.model.rows import SECOND
from tocsin.ops import jobs, queries
from tocsin.ops.transactions import TransactionRunner

BATCH = 250
LOCKED_PAUSE_SECONDS = 0.05


class Planner(Service):
    def __init__(self, transactions: TransactionRunner, rush: Rush, poll: float) -> None:
        super().__init__()
        self._transactions = transactions
        self._rush = rush
        self._poll = poll

    def step(self) -> float:
        if self._rush.is_on:
            return LULL_SECONDS
        options = self._transactions.options
        review_at, now = self._transactions.store.read(
            partial(queries.next_review, local=options.local_schedules.keys())
        )
        if review_at is None:
            return self._poll
        if (wait := review_at - (now if options.horizon is None else options.horizon)) > 0:
            return min(wait / SECOND, self._poll)
        return 0 if self._transactions.run(partial(jobs.review_due, limit=BATCH)) else LOCKED_PAUSE_SECONDS
