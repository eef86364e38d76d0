"""Looks, while runs are going, whether someone has cancelled one or taken it over."""

from tocsin.engine.runner import Runner
from tocsin.engine.service import Service
from tocsin.engine.watchdog import stop_attempt
from tocsin.ops import finish
from tocsin.ops.transactions import TransactionRunner

BUSY_SECONDS = 0.25
IDLE_SECONDS = 1.0


class CancellationPoller(Service):
    def __init__(self, transactions: TransactionRunner, runner: Runner) -> None:
        super().__init__()
        self._transactions = transactions
        self._runner = runner

    def step(self) -> float:
        attempts = [attempt for attempt in self._runner.active.copy() if attempt.stop_reason is None]
        claims = finish.current_claims(self._transactions, [attempt.run.id for attempt in attempts]) if attempts else {}
        for attempt in attempts:
            token, cancelling = claims.get(attempt.run.id, (None, 0))
            if cancelling or token != attempt.run.token:
                stop_attempt(attempt, "cancel" if cancelling else "lease")
        return BUSY_SECONDS if attempts else IDLE_SECONDS
