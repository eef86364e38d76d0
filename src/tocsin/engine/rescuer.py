"""Recovers the runs of dead instances (G3), and ends the runs that have waited too long."""

import time
from functools import partial

from tocsin.engine.service import Service
from tocsin.model.rows import SECOND, InstanceRow
from tocsin.ops import recovery, runs
from tocsin.ops.transactions import TransactionRunner

IDLE_SECONDS = 3.0
OUTAGE_SECONDS = 0.25
# A gap of this share of a lease counts as an outage. Owners renew four times a lease, so a shorter one kills none.
OUTAGE_SHARE = 0.6


class Rescuer(Service):
    def __init__(self, transactions: TransactionRunner, me: int) -> None:
        super().__init__()
        self._transactions = transactions
        self._me = me
        self._writable_at: int | None = None  # when we last knew that the store could be written
        self._renewed_at = 0  # our own heartbeat, as it was then
        self._restarted_at: dict[tuple[int, int], float] = {}  # by instance and heartbeat: the outage's end

    def step(self, *, allow_for_outages: bool = True) -> float:
        """`tick()` has not been watching, so it can tell no outage from a death, and allows for none."""
        now, instances, next_timeout, orphan_owners, is_finished = self._transactions.store.read(recovery.survey)
        self._transactions.options.is_migration_finished = is_finished
        pauses = [IDLE_SECONDS if self._transactions.store.clock.manual is None else 0.05]
        me = next((row for row in instances if row.id == self._me), None)
        if me is None or (allow_for_outages and now - me.heartbeat_at > OUTAGE_SHARE * me.shortest_lease):
            # Our own lease is not being renewed. The others may be failing for the same reason, so judge nobody.
            pauses.append(OUTAGE_SECONDS)
        else:
            if self._writable_at is not None and me.heartbeat_at - self._renewed_at > OUTAGE_SHARE * me.shortest_lease:
                self._writable_at = min(self._writable_at, self._renewed_at)  # our renewals had a gap too
            self._renewed_at = me.heartbeat_at
            others = [row for row in instances if row is not me]
            self._restart_leases_after_outage(others if allow_for_outages else [], now)
            pauses += [self._recover_if_lapsed(row, now) for row in others]
            for owner in orphan_owners:
                self._transactions.run(partial(recovery.register_orphan_owner, instance_id=owner, lease=me.lease))
        if next_timeout is not None:
            if next_timeout <= now:
                while self._transactions.run(partial(runs.time_out_waits, limit=500)):
                    pass
            pauses.append((next_timeout - now) / SECOND)
        return max(min(pauses), 0.01)

    def _recover_if_lapsed(self, row: InstanceRow, now: int) -> float:
        """Returns the seconds until this instance must be checked again."""
        silence = now - row.heartbeat_at
        if (restarted_at := self._restarted_at.get((row.id, row.heartbeat_at))) is not None:
            silence = min(silence, int((time.monotonic() - restarted_at) * SECOND))
        left = row.shortest_lease - silence
        if left < 0 or silence < -2 * SECOND:  # or the clock was set back
            recover = partial(recovery.recover, instance_id=row.id, watched_for=silence)
            after: int | None = 0
            while after is not None and not self.stopped.is_set():
                after = self._transactions.run(partial(recover, after=after))
        return min(wait for wait in (row.shortest_lease / 4, left) if wait > 0) / SECOND

    def _restart_leases_after_outage(self, others: list[InstanceRow], now: int) -> None:
        """After an outage or a step of the clock, the leases of those who were alive before it count from now."""
        known, self._restarted_at = self._restarted_at, {}
        for row in others:
            key, lease, last = (row.id, row.heartbeat_at), row.shortest_lease, self._writable_at
            if key in known:
                self._restarted_at[key] = known[key]
            elif last is not None and now - last > OUTAGE_SHARE * lease and row.heartbeat_at + lease >= last:
                self._restarted_at[key] = time.monotonic()
        self._writable_at = now
