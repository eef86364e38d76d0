"""Finding and claiming the runs that may start."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tocsin.model.hosts import without_pid
from tocsin.model.rows import RunRow
from tocsin.ops import limits
from tocsin.ops.sources import ANY_NICENESS, WINDOW, Claimant, Source, find_sources, plain_tasks, without_paused
from tocsin.ops.transactions import TransactionRunner
from tocsin.store import buckets, holds, queue
from tocsin.store import tasks as task_store
from tocsin.store.claiming.base import Claim
from tocsin.store.session import Session


class QueuePeek(NamedTuple):
    now: int
    sources: list[Source]  # those with a run that may start
    next_at: int | None  # when a timed run is due or a rate allows another start
    next_queue: str | None  # of that timed run
    has_review: bool  # a job is due for one
    plain_tasks: tuple[str, ...]  # the claimant's that are neither limited nor paused
    crowded: set[str]  # the queues that are headed by other tasks' runs


def peek(transactions: TransactionRunner, who: Claimant) -> QueuePeek:
    """Make ready what is due, and see what is worth claiming. An idle instance takes no lock."""
    store = transactions.store
    found, now = store.read(lambda db: (queue.peek(db), db.now()))
    due_by = transactions.options.due_by(now)
    # The oldest and then the newest, so that a frequent job does not wait behind a crowd that came due with it.
    for newest in False, True:
        if found.timer_at is not None and found.timer_at <= due_by:
            promote = partial(queue.promote, now=due_by, newest=newest)
            store.write(promote, atomic=store.dialect.claiming.needs_transaction)
            found, now = store.read(lambda db: (queue.peek(db), db.now()))
    has_review = found.review_at is not None and found.review_at <= due_by
    if not (found.has_ready or found.has_throttled or found.has_holds):
        return QueuePeek(
            now, [], found.timer_at, found.timer_queue, has_review, plain_tasks(who.tasks, who.limited), set()
        )

    def read(db: Session) -> QueuePeek:
        me = without_paused(who, holds.listing(db)) if found.has_holds else who
        claim = _parameters(transactions, me, Source("", me.tasks), 0, WINDOW, ANY_NICENESS, db)
        sources, crowded = find_sources(db, claim, me, found) if me.tasks else ([], set())
        opening = buckets.next_opening(db, claim.now) if found.has_throttled else None
        next_at = min((at for at in (found.timer_at, opening) if at is not None), default=None)
        next_queue = found.timer_queue if next_at == found.timer_at else None
        return QueuePeek(db.now(), sources, next_at, next_queue, has_review, plain_tasks(me.tasks, me.limited), crowded)

    return store.read(read)


def claim(
    transactions: TransactionRunner,
    who: Claimant,
    source: Source,
    token: int,
    limit: int,
    max_niceness: int = ANY_NICENESS,
    *,
    promoting: bool = False,
) -> list[RunRow] | None:
    """The most urgent runs first. None if all it did was to throttle runs, so that there may be more behind them."""
    asked, store = partial(_parameters, transactions, who, source, token, limit, max_niceness), transactions.store
    if source.is_limited:
        return transactions.run(lambda work: limits.claim(work, asked(work.db), who.takes_suspect))
    atomic = store.dialect.claiming.needs_transaction
    runs = store.write(lambda db: queue.claim(db, asked(db)._replace(promoting=promoting)), atomic=atomic)
    return sorted(runs, key=_urgency)


def claim_at(
    transactions: TransactionRunner,
    who: Claimant,
    source: Source,
    token: int,
    limit: int,
    at: int,
    wait: Callable[[], object],
) -> list[RunRow]:
    """Claim now what is due `at` a coming instant, and commit when `wait` returns, so that nobody sees it early."""

    def write(db: Session) -> list[RunRow]:
        asked = _parameters(transactions, who, source, token, limit, ANY_NICENESS, db)
        runs = sorted(queue.claim(db, asked._replace(now=at, due_by=at, promoting=True)), key=_urgency)
        wait()
        return runs

    return transactions.store.write(write)


def limited_tasks(transactions: TransactionRunner) -> list[str]:
    return transactions.store.read(task_store.limited)


def read_back(transactions: TransactionRunner, owner: int, tokens: list[int]) -> list[RunRow]:
    """The runs of claims whose reply was lost."""
    return transactions.store.read(lambda db: queue.owned_by(db, owner, tokens))


def _parameters(
    transactions: TransactionRunner,
    who: Claimant,
    source: Source,
    token: int,
    limit: int,
    max_niceness: int,
    db: Session,
) -> Claim:
    now, host_name = db.now(), without_pid(who.host)
    return Claim(
        db.namespace,
        who.owner,
        token,
        who.host,
        host_name,
        source.queue,
        source.tasks,
        limit,
        max_niceness,
        source.by_task,
        now,
        transactions.options.due_by(now),
    )


def _urgency(run: RunRow) -> tuple[int, int, int]:
    return run.niceness, run.queue_at, run.id
