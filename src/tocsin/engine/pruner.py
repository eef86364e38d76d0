"""Deletes what is past its retention, a batch at a time."""

from collections.abc import Iterator

from tocsin.engine.service import Service
from tocsin.model.rows import MINUTE, SECOND
from tocsin.ops import pruning
from tocsin.ops.transactions import TransactionRunner
from tocsin.store.session import Session

BETWEEN_BATCHES_SECONDS = 0.002


class Pruner(Service):
    def __init__(self, transactions: TransactionRunner, retention: int) -> None:
        super().__init__()
        self._transactions = transactions
        self._retention = retention
        self._batches: Iterator[None] | None = None
        self._pruned_at: int | None = None

    def step(self) -> float:
        store = self._transactions.store
        if self._batches is None:
            # A tenth of the retention, so that the store holds little more than it should.
            every, now = min(max(self._retention // 10, SECOND), MINUTE), store.read(Session.now)
            if self._pruned_at is not None and (left := every - abs(now - self._pruned_at)) > 0:
                return left / SECOND if store.clock.manual is None else 0.05
            self._batches, self._pruned_at = pruning.prune(self._transactions, self._retention), now
        batches, self._batches = self._batches, None  # after an error, the next pass starts afresh
        if next(batches, "done") is None:
            self._batches = batches
        return BETWEEN_BATCHES_SECONDS
