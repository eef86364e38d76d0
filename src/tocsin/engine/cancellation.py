"""Looks, while runs are going, whether someone has cancelled one or taken it over, and whether one is slow."""

from tocsin.engine.attempt import Attempt
from tocsin.engine.runner import Runner
from tocsin.engine.service import Service
from tocsin.engine.watchdog import stop_attempt
from tocsin.ops import finish, monitoring
from tocsin.ops.transactions import TransactionRunner
from tocsin.rules.troubles import is_slow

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
        if watched := [each for each in attempts if each.policy.warn_after and not each.was_found_slow]:
            self._tell_slow(watched)
        return BUSY_SECONDS if attempts else IDLE_SECONDS

    def _tell_slow(self, watched: list[Attempt]) -> None:
        now = self._transactions.store.read(lambda db: db.now())
        if slow := [each for each in watched if is_slow(each.run, each.policy, now)]:
            runs = [(each.run, each.policy) for each in slow]
            postponed = self._transactions.run(lambda work: monitoring.tell_slow(work, runs))
            for each in slow:
                each.was_found_slow = each.run.id not in postponed
