"""Raises alerts for the findings of health that have no event of their own."""

from functools import partial

from tocsin.engine.service import Service
from tocsin.model.rows import SECOND
from tocsin.ops import monitoring
from tocsin.ops.health import OwnReport, health
from tocsin.ops.transactions import TransactionRunner

MANUAL_CLOCK_SECONDS = 0.05


class Monitor(Service):
    """It is started only if the setting `notify_on` asks for these alerts."""

    def __init__(self, transactions: TransactionRunner) -> None:
        super().__init__()
        self._transactions = transactions

    def step(self) -> float:
        store, options = self._transactions.store, self._transactions.options
        if store.read(lambda db: bool(options.notify) and monitoring.is_due(db, options.notify)):
            found = store.read(partial(health, own=OwnReport()))
            self._transactions.run(partial(monitoring.tell, health=found))
        return monitoring.INTERVAL / SECOND / 2 if store.clock.manual is None else MANUAL_CLOCK_SECONDS
