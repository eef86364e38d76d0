"""Has the database clear away the dead rows of a busy queue."""

import time

from tocsin.engine.service import Service
from tocsin.ops import pruning
from tocsin.ops.transactions import TransactionRunner

EVERY_RUNS = 20_000
# Its cost grows with the tables, so on large ones it waits longer.
REST_PER_SECOND_OF_WORK = 30
IDLE_SECONDS = 3600.0


class Vacuum(Service):
    """PostgreSQL's autovacuum comes by once a minute. At thousands of runs a second, claims slow down long before."""

    def __init__(self, transactions: TransactionRunner) -> None:
        super().__init__()
        self._transactions = transactions
        self._runs = 0

    def note_runs(self, count: int) -> None:
        self._runs += count
        if self._runs >= EVERY_RUNS:
            self.wake()

    def step(self) -> float:
        if self._runs >= EVERY_RUNS:
            self._runs, began = 0, time.monotonic()
            pruning.vacuum(self._transactions)
            self.stopped.wait(REST_PER_SECOND_OF_WORK * (time.monotonic() - began))
        return IDLE_SECONDS

    def join(self, timeout: float) -> None:
        """Nothing is lost if it is cut short."""

    def problem(self) -> None:
        """Autovacuum still does the work."""
