"""Claims runs for one instance, and finds those whose claim got no reply."""

import time
from collections import deque
from math import inf

from tocsin.engine.heartbeat import Heartbeat
from tocsin.engine.lease import random_id
from tocsin.errors import StoreError
from tocsin.model.rows import RunRow
from tocsin.ops import claims
from tocsin.ops.claims import Claimant, QueuePeek
from tocsin.ops.transactions import TransactionRunner

# How soon a worker learns of a limit that another program declares.
LIMITS_SECONDS = 1.0
UNCONFIRMED_SECONDS = 600


class UnconfirmedClaims:
    """Claims that raised, but may have been committed: that can happen long after a connection has broken."""

    def __init__(self, transactions: TransactionRunner, owner: int) -> None:
        self._transactions = transactions
        self._owner = owner
        self._claims: deque[tuple[int, float]] = deque(maxlen=200)  # each token, and when it was used

    def add(self, token: int) -> None:
        self._claims.append((token, time.monotonic()))

    def find_committed(self) -> list[RunRow]:
        """The runs that this instance turns out to own. Each is returned once."""
        while self._claims and self._claims[0][1] < time.monotonic() - UNCONFIRMED_SECONDS:
            self._claims.popleft()
        if not self._claims:
            return []
        runs = claims.read_back(self._transactions, self._owner, [token for token, _ in self._claims])
        found = {run.token for run in runs}
        self._claims = deque((claim for claim in self._claims if claim[0] not in found), self._claims.maxlen)
        return runs


class Claimer:
    """Knows which tasks this instance takes, and which of them have limits."""

    def __init__(self, transactions: TransactionRunner, heartbeat: Heartbeat) -> None:
        self.unconfirmed = UnconfirmedClaims(transactions, heartbeat.lease.row.id)
        self.catalog = heartbeat.catalog  # as of the latest poll or claim
        self.who = Claimant(heartbeat.lease.row.id, heartbeat.lease.row.host, (), frozenset())
        self._transactions = transactions
        self._heartbeat = heartbeat
        self._refreshed_at = -inf

    def refresh(self, *, force: bool = False) -> None:
        catalog, now = self._heartbeat.catalog, time.monotonic()
        if force or catalog is not self.catalog or now > self._refreshed_at + LIMITS_SECONDS:
            takes = catalog.manifest.takes
            limited = frozenset(claims.limited_tasks(self._transactions)).intersection(takes)
            self.who = self.who._replace(tasks=tuple(sorted(takes)), limited=limited)
            self.catalog, self._refreshed_at = catalog, now

    def peek(self) -> QueuePeek:
        self.refresh()
        return claims.peek(self._transactions, self.who)

    def claim(self, room: int, timer_at: float, ahead_to: int | None) -> list[RunRow] | None:
        token = random_id()
        try:
            if ahead_to is None:
                return claims.claim(self._transactions, self.who, token, room, promoting=time.monotonic() >= timer_at)
            return claims.claim_at(
                self._transactions,
                self.who,
                token,
                room,
                ahead_to,
                lambda: time.sleep(max(timer_at - time.monotonic(), 0)),
            )
        except StoreError:
            self.unconfirmed.add(token)
            raise
