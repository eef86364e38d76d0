"""Renews the instance's lease, and keeps its declarations in the store up to date."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf

from tocsin._util.times import micros
from tocsin.engine.catalog import Catalog
from tocsin.engine.lease import Lease
from tocsin.engine.service import Service, Wakeup
from tocsin.engine.watchdog import Watchdog
from tocsin.model.findings import Finding
from tocsin.model.policy import load_policy
from tocsin.model.rows import SECOND, dumps
from tocsin.ops import instances, recovery
from tocsin.ops.transactions import TransactionRunner
from tocsin.ops.unit_of_work import PendingEvent

RENEWALS_PER_LEASE = 4


class Heartbeat(Service):
    def __init__(
        self,
        transactions: TransactionRunner,
        lease: Lease,
        latest: Callable[[], Catalog],
        watchdog: Watchdog,
        wake_dispatcher: Wakeup,
        check: Callable[[], list[Finding]],
    ) -> None:
        super().__init__()
        self.lease = lease
        self.catalog = latest()  # the one that the store knows of
        self._transactions = transactions
        self._latest = latest
        self._watchdog = watchdog
        self._wake_dispatcher = wake_dispatcher
        self._check = check
        self._found: set[tuple[str, str | None]] = set()  # at the last renewal
        self._stored_shortest = lease.row.lease  # the shortest lease that the other instances know of

    def step(self) -> float:
        interval = self.lease.row.shortest_lease / SECOND / RENEWALS_PER_LEASE
        self.max_backoff = min(1.0, interval / 2)
        if time.monotonic() >= self.lease.renewed_at + interval:
            self._renew_with_findings()
        if self._latest() is not self.catalog:
            self.register(starting=False)
        return max(self.lease.renewed_at + interval - time.monotonic(), 0.001)

    def _renew_with_findings(self) -> None:
        """Other processes hear of those that have lasted since the last renewal, so not of an outage that is over."""
        findings, earlier, self._found = self._check(), self._found, set()
        lasting = [(each, each.code, each.subject) for each in findings if (each.code, each.subject) in earlier]
        self.lease.row.findings = dumps(lasting) if lasting else None
        if not self.renew():
            self.register(starting=False)
        self._found = {(each.code, each.subject) for each in findings}

    def register(self, *, starting: bool) -> None:
        catalog = self._latest()
        self._transactions.options.local_schedules = catalog.local_schedules
        self._transactions.options.notify = catalog.notify
        leases = [micros(lease) for entry in catalog.entries.values() if (lease := load_policy(entry.policy).lease)]
        row = replace(self.lease.row, shortest_lease=min([self.lease.row.shortest_lease, *leases]))
        join = partial(instances.join, instance=row, manifest=catalog.manifest, starting=starting)
        self.lease.row, self.catalog = self._transactions.run(join), catalog
        self.renew()

    def leave(self) -> None:
        self._transactions.run(partial(recovery.leave, instance=self.lease.row))

    def shorten_to(self, seconds: float) -> None:
        """Before starting a run with a shorter lease than any so far, renew and let the other instances know."""
        if seconds * SECOND < self._stored_shortest:
            self.lease.row.shortest_lease = min(self.lease.row.shortest_lease, round(seconds * SECOND))
            self.renew()
            self.wake()

    def renew(self) -> bool:
        """False if the others have declared this instance dead, so that it must register again."""
        lease, sent, row = self.lease, time.monotonic(), replace(self.lease.row)
        now = instances.renew(self._transactions, row)
        if now is None and lease.time_left(row.lease / SECOND) > 0:
            # Our clock missed some time, as in a suspend, so not even the runs with longer leases are safe.
            lease.renewed_at = -inf
        if lease.time_left(self._stored_shortest / SECOND) <= 0:
            lease.lapses += 1
        self._watchdog.step()  # first stop the attempts whose lease ran out while we waited for the reply
        if now is not None:
            lease.renewed_at, self._stored_shortest = max(sent, lease.renewed_at), row.shortest_lease
            self._transactions.publish([PendingEvent("heartbeat")], now)
            self._wake_dispatcher()
        return now is not None
