"""Claims runs for one instance, and finds those whose claim got no reply."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from functools import partial
from math import inf

from tocsin.engine.heartbeat import Heartbeat
from tocsin.engine.lease import random_id
from tocsin.engine.runner import Runner
from tocsin.engine.sharing import Share, Sharing
from tocsin.errors import StoreError
from tocsin.model.queues import Served
from tocsin.model.rows import DEFAULT_QUEUE, SECOND, RunRow
from tocsin.ops import claims
from tocsin.ops.claims import QueuePeek
from tocsin.ops.finish import Completion
from tocsin.ops.sources import Claimant, Source
from tocsin.ops.transactions import TransactionRunner
from tocsin.rules.crashes import is_suspect, watch_seconds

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
    """Polls the queue for sources of runs, and claims from the one whose turn it is."""

    def __init__(
        self, transactions: TransactionRunner, heartbeat: Heartbeat, runner: Runner, queues: Served | None
    ) -> None:
        row = heartbeat.lease.row
        self.unconfirmed = UnconfirmedClaims(transactions, row.id)
        self.catalog = heartbeat.catalog  # as of the latest poll
        self._who = Claimant(row.id, row.host, (), queues=queues)
        self._transactions = transactions
        self._heartbeat = heartbeat
        self._runner = runner
        self._refreshed_at = -inf
        self._peek: QueuePeek | None = None
        self._sharing = Sharing(queues)
        self._last_queue = DEFAULT_QUEUE
        self._watched: dict[int, float] = {}  # by id: until when a running suspect keeps the next from starting

    def refresh(self, *, force: bool = False) -> None:
        catalog, now = self._heartbeat.catalog, time.monotonic()
        if force or catalog is not self.catalog or now > self._refreshed_at + LIMITS_SECONDS:
            takes = catalog.manifest.takes
            limited = frozenset(claims.limited_tasks(self._transactions)).intersection(takes)
            self._who = self._who._replace(tasks=tuple(sorted(takes)), limited=limited)
            self.catalog, self._refreshed_at = catalog, now

    def peek(self) -> QueuePeek:
        self.refresh()
        self._peek = claims.peek(self._transactions, self._claimant())
        return self._peek

    def choose(self, room: int) -> Share | None:
        """From what the last poll found. None if it takes another poll to know."""
        sources = self._peek.sources if self._peek else []
        running = self._running() if len(sources) > 1 or self._who.queues else Counter[str]()
        share = self._sharing.choose(sources, running, room)
        return None if share is None or share.source.is_spent else share

    def guess(self, room: int, *, for_timer: bool) -> Share | None:
        """Where a run that has just come due, or been announced, most likely is."""
        peek = self._peek
        name = peek and (peek.next_queue if for_timer else self._last_queue)
        if not (peek and name and peek.plain_tasks) or self._heartbeat.catalog is not self.catalog:
            return None
        limit = min(room, self._sharing.free_in(name, self._running() if self._who.queues else Counter()))
        return Share(Source(name, peek.plain_tasks, by_task=name in peek.crowded), int(limit)) if limit > 0 else None

    def claim(self, share: Share, timer_at: float, ahead_to: int | None) -> list[RunRow] | None:
        """With `ahead_to`, it returns at `timer_at`. None if it only throttled runs."""
        (source, limit, max_niceness, *_), who, token = share, self._claimant(), random_id()
        try:
            if ahead_to is None:
                promoting = time.monotonic() >= timer_at
                runs = claims.claim(self._transactions, who, source, token, limit, max_niceness, promoting=promoting)
            else:
                runs = claims.claim_at(
                    self._transactions, who, source, token, limit, ahead_to, partial(_sleep_until, timer_at)
                )
        except StoreError:
            self.unconfirmed.add(token)
            raise
        self._sharing.note_claim(share, len(runs or ()))
        if runs and source.is_limited:
            lease = self._heartbeat.lease.row.lease / SECOND
            self._watched |= {run.id: time.monotonic() + watch_seconds(run, lease) for run in runs if is_suspect(run)}
        elif runs:
            self._last_queue = source.queue
        return runs

    def note_recorded(self, completions: Sequence[Completion]) -> None:
        """Not when a suspect ends but when that is stored, or the next one's crash would count against both."""
        for each in completions if self._watched else ():
            self._watched.pop(each.run.id, None)

    def _claimant(self) -> Claimant:
        who = self._who
        if self._watched and time.monotonic() < max(self._watched.copy().values(), default=0):
            who = who._replace(takes_suspect=False)
        if self._runner.loop_problem():
            on_loop = {name for name, entry in self.catalog.entries.items() if entry.handler.is_async}
            who = who._replace(tasks=tuple(task for task in who.tasks if task not in on_loop))
        return who

    def _running(self) -> Counter[str]:
        return Counter(attempt.run.queue for attempt in self._runner.active.copy())


def _sleep_until(monotonic: float) -> None:
    time.sleep(max(monotonic - time.monotonic(), 0))
