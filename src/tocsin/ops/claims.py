"""Finding and claiming the runs that may start."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tocsin.model.rows import RunRow
from tocsin.ops.limits import claim_within_limits, open_buckets, urgency
from tocsin.ops.transactions import TransactionRunner
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import buckets, queue
from tocsin.store import tasks as task_store
from tocsin.store.claiming.base import Claim
from tocsin.store.session import Session


class Claimant(NamedTuple):
    owner: int
    host: str
    tasks: tuple[str, ...]
    limited: frozenset[str]  # those of its tasks that limits apply to


class QueuePeek(NamedTuple):
    now: int
    next_at: int | None  # when a timed run is due or a rate allows another start
    has_timed: bool  # a timed run is due already
    has_work: bool
    has_review: bool  # a job is due for one


def _claim(
    transactions: TransactionRunner, who: Claimant, token: int, limit: int, promoting: bool, db: Session
) -> Claim:
    now = db.now()
    due_by = now if transactions.options.horizon is None else transactions.options.horizon
    return Claim(who.owner, token, who.host, who.tasks, limit, now, due_by, promoting)


def peek(transactions: TransactionRunner, who: Claimant) -> QueuePeek:
    """Whether a claim is worth making. It takes no lock, so an idle instance troubles nobody."""

    def read(db: Session) -> QueuePeek:
        claim = _claim(transactions, who, 0, 0, False, db)
        timer, review_at, has_work = queue.peek(db, claim)
        times = [] if timer is None else [timer]
        if who.limited and buckets.any_throttled(db):
            times += [row.opens_at or 0 for row in open_buckets(db, who.limited, 1)[0]]
            has_work = has_work or any(at <= claim.now for at in times[timer is not None :])
        has_timed, has_review = (at is not None and at <= claim.due_by for at in (timer, review_at))
        return QueuePeek(db.now(), min(times, default=None), has_timed, has_work, has_review)

    return transactions.store.read(read)


def claim(
    transactions: TransactionRunner, who: Claimant, token: int, limit: int, *, promoting: bool = False
) -> list[RunRow] | None:
    """The most urgent runs first. None if all it did was to throttle runs, so that there may be more behind them."""
    asked = partial(_claim, transactions, who, token, limit, promoting)
    if who.limited or transactions.store.dialect.claiming.fast is None:
        return transactions.run(lambda work: claim_within_limits(work, asked(work.db), who.limited))
    return sorted(transactions.store.write(lambda db: queue.claim_fast(db, asked(db)), atomic=False), key=urgency)


def claim_at(
    transactions: TransactionRunner, who: Claimant, token: int, limit: int, at: int, wait: Callable[[], object]
) -> list[RunRow]:
    """Claim now what is due `at` a coming instant, and commit when `wait` returns, so that nobody sees it early."""
    assert not who.limited
    asked = Claim(who.owner, token, who.host, who.tasks, limit, at, at, True)

    def use_case(work: UnitOfWork) -> list[RunRow]:
        runs = (
            queue.claim_fast(work.db, asked)
            if work.db.dialect.claiming.fast
            else claim_within_limits(work, asked, who.limited)
        )
        wait()
        return sorted(runs or (), key=urgency)

    return transactions.run(use_case)


def limited_tasks(transactions: TransactionRunner) -> list[str]:
    return transactions.store.read(task_store.limited)


def read_back(transactions: TransactionRunner, owner: int, tokens: list[int]) -> list[RunRow]:
    """The runs of claims whose reply was lost."""
    return transactions.store.read(lambda db: queue.owned_by(db, owner, tokens))
