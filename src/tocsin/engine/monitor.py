"""Raises alerts for the findings of health that have no event of their own."""

from functools import partial

from tocsin.engine.service import Service
from tocsin.model.rows import SECOND
from tocsin.ops import monitoring
from tocsin.ops.transactions import TransactionRunner

MANUAL_CLOCK_SECONDS = 0.05


class Monitor(Service):
    """It is started only if the setting `notify_on` asks for these alerts."""

    def __init__(self, transactions: TransactionRunner) -> None:
        super().__init__()
        self._transactions = transactions

    def step(self) -> float:
        store, options = self._transactions.store, self._transactions.options
        if found := store.read(partial(monitoring.read_if_due, targets=options.notify)):
            self._transactions.run(lambda work: monitoring.tell(work, *found))
        return monitoring.INTERVAL / SECOND / 2 if store.clock.manual is None else MANUAL_CLOCK_SECONDS
