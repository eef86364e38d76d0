"""After a start, checks the planned runs against this process's zone data, a page at a time."""

from functools import partial

from tocsin.engine.service import Service
from tocsin.ops import replanning
from tocsin.ops.transactions import TransactionRunner

BETWEEN_PAGES_SECONDS = 0.05


class Replanner(Service):
    """It stops when it is through. The first page, which for most stores is all, is checked before any run starts."""

    def __init__(self, transactions: TransactionRunner) -> None:
        super().__init__()
        self._transactions = transactions
        self._after = ""

    def step(self) -> float:
        moved, after = self._transactions.store.read(partial(replanning.moved, after=self._after))
        if moved:
            self._transactions.run(lambda work: work.lock_jobs(moved))
        if after is None:
            self.stop()
        self._after = after or ""
        return BETWEEN_PAGES_SECONDS
