"""Statements on unfinished runs."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, exists, func, select, update

from tocsin.model.rows import AWAITING, LINED_UP, READY, RUNNING, THROTTLED, RunRow
from tocsin.store.claiming.base import Claim, Success, claimable
from tocsin.store.hints import unindexed
from tocsin.store.session import Session, chunks, constant
from tocsin.store.tables import history, queue


def _least(column: str, table: str, condition: str) -> str:
    """Not `min`, for which PostgreSQL reads every row while its statistics still say that there are few."""
    return f"(SELECT {column} FROM {table} WHERE namespace = :namespace AND {condition} ORDER BY {column} LIMIT 1)"


_NEXT_TIMER = _least("queue_at", "tocsin_queue", "state = 'timed'")
_NEXT_TIMEOUT = _least("expires_at", "tocsin_queue", f"state = '{AWAITING}' AND expires_at IS NOT NULL")
_NEXT_REVIEW = _least("review_at", "tocsin_jobs", "review_at IS NOT NULL")
_FIRST_TASK = _least("task", "tocsin_queue", f"task >= :start AND {claimable(':owner', ':due_by')}")
_PEEK = f"SELECT {_NEXT_TIMER}, {_NEXT_REVIEW}, {_FIRST_TASK}"


def _lock(db: Session, query: Select[Any], *, skip_locked: bool = False) -> list[RunRow]:
    return db.load(RunRow, query.with_for_update(skip_locked=skip_locked))


def _by_id(db: Session, ids: Sequence[int]) -> Select[Any]:
    return db.select(queue, db.among(queue.c.id, ids)).with_hint(queue, "FORCE INDEX (PRIMARY)", "mysql")


def get(db: Session, ids: Collection[int]) -> list[RunRow]:
    return [run for piece in chunks(sorted(ids)) for run in db.load(RunRow, _by_id(db, piece))]


def lock(db: Session, ids: Collection[int]) -> list[RunRow]:
    return [run for piece in chunks(sorted(ids)) for run in _lock(db, _by_id(db, piece).order_by(queue.c.id))]


def lock_of_jobs(db: Session, jobs: Sequence[str]) -> list[RunRow]:
    """All of these jobs' unfinished runs but the lined-up ones."""
    # Found first and locked by id: InnoDB would otherwise lock an index entry before its row, and claims the reverse.
    query = select(queue.c.id).where(db.ours(queue), queue.c.state != LINED_UP)
    return lock(db, [id for piece in chunks(jobs) for id in db.current_ids(query.where(db.among(queue.c.job, piece)))])


def lock_lined_up(db: Session, job: str, limit: int | None) -> list[RunRow]:
    lined_up = select(queue.c.id).where(db.ours(queue), queue.c.job == job, queue.c.state == LINED_UP)
    return lock(db, db.current_ids(lined_up.order_by(queue.c.id).limit(limit)))


def with_key(db: Session, key: str) -> RunRow | None:
    query = db.select(queue, queue.c.dedupe_key == key)
    # After losing a race, only a locking read sees the winner's row from inside a caller's REPEATABLE READ.
    return next(iter(db.load(RunRow, query.with_for_update(read=True) if db.retried else query)), None)


def owned_by(db: Session, owner: int, tokens: Sequence[int] | None = None) -> list[RunRow]:
    """What an instance is running, or has reserved for it."""
    query = db.select(queue, queue.c.owner == owner)
    return db.load(RunRow, query if tokens is None else query.where(queue.c.token.in_(tokens)))


def ids_owned_after(db: Session, owner: int, after: int, limit: int) -> list[int]:
    # Sorted here, or a planner would be tempted to walk the whole queue by its key.
    return sorted(id for id in db.column(select(queue.c.id).where(queue.c.owner == owner)) if id > after)[:limit]


def owners(db: Session) -> set[int]:
    # The namespace is not a condition, or a planner would be tempted by an index that lists every waiting run.
    found = db.fetch("SELECT owner, min(namespace) FROM tocsin_queue WHERE owner > 0 GROUP BY owner")
    return {owner for owner, namespace in found if namespace == db.namespace}


def claims(db: Session, ids: Sequence[int]) -> dict[int, tuple[int | None, int]]:
    """By id: the token, and whether someone asked to cancel."""
    columns = select(queue.c.id, queue.c.token, queue.c.cancelling)
    return {
        row[0]: (row[1], row[2]) for piece in chunks(ids) for row in db.rows(columns.where(db.among(queue.c.id, piece)))
    }


def timed_out(db: Session, now: int, limit: int) -> list[RunRow]:
    return db.load(
        RunRow, db.select(queue, queue.c.state == constant(AWAITING), queue.c.expires_at <= now).limit(limit)
    )


def next_timeout(db: Session) -> int | None:
    timeout: int | None = db.fetch(f"SELECT {_NEXT_TIMEOUT}")[0][0]
    return timeout


def next_timer(db: Session) -> int | None:
    timer: int | None = db.fetch(f"SELECT {_NEXT_TIMER}")[0][0]
    return timer


def peek(db: Session, claim: Claim) -> tuple[int | None, int | None, bool]:
    """With no lock: when the next timed run and the next review are due, and whether this claim would find a run."""
    wanted, tasks = 0, claim.tasks
    while True:
        # One index probe for each foreign task in the way, however many of its runs wait.
        start = tasks[wanted] if tasks else ""
        [(timer, review_at, first)] = db.fetch(_PEEK, start=start, owner=claim.owner, due_by=claim.due_by)
        wanted = len(tasks) if first is None else bisect_left(tasks, first)
        if wanted == len(tasks) or tasks[wanted] == first:
            return timer, review_at, wanted < len(tasks)


def lock_ready(db: Session, claim: Claim) -> list[RunRow]:
    if claim.promoting:
        db.dialect.claiming.promote(db.conn, db.namespace, claim.due_by)
    return [RunRow(*values) for values in db.dialect.claiming.ready(db.conn, db.namespace, claim)]


def claim_fast(db: Session, claim: Claim) -> list[RunRow]:
    assert db.dialect.claiming.fast is not None
    return [RunRow(*values) for values in db.dialect.claiming.fast.claim(db.conn, db.namespace, claim)]


def succeed_fast(db: Session, successes: Sequence[Success]) -> int:
    assert db.dialect.claiming.fast is not None
    return db.dialect.claiming.fast.succeed(db.conn, successes)


def _throttled(task: str, bucket: str | None = None) -> list[ColumnElement[bool]]:
    conditions = [queue.c.state == constant(THROTTLED), queue.c.task == task]
    return conditions if bucket is None else [*conditions, queue.c.bucket == bucket]


def lock_throttled(db: Session, task: str, bucket: str, limit: int) -> list[RunRow]:
    query = select(queue.c.id).where(db.ours(queue), *_throttled(task, bucket))
    ids = db.column(query.order_by(queue.c.niceness, queue.c.queue_at).limit(limit))
    still_throttled = unindexed(db, queue.c.state) == THROTTLED
    return _lock(db, _by_id(db, ids).where(still_throttled), skip_locked=True) if ids else []


def has_throttled(db: Session, task: str, bucket: str) -> bool:
    return bool(db.scalar(select(exists().where(db.ours(queue), *_throttled(task, bucket)))))


def unthrottle(db: Session, task: str) -> None:
    db.execute(update(queue).where(db.ours(queue), *_throttled(task)).values(state=READY))


def running_by_bucket(db: Session, tasks: Collection[str]) -> dict[tuple[str, str], int]:
    bucket = func.coalesce(queue.c.bucket, constant(""))
    query = select(queue.c.task, bucket, func.count()).where(queue.c.owner > 0, queue.c.state == RUNNING)
    query = query.where(db.ours(queue)).with_hint(queue, "FORCE INDEX (tocsin_queue_owned)", "mysql")
    return {(task, name): n for task, name, n in db.rows(query.group_by(queue.c.task, bucket)) if task in tasks}


def save_checkpoint(db: Session, run: RunRow, checkpoint: str | None) -> bool:
    """Fenced: false if the claim is no longer ours. It also locks the row until the transaction ends."""
    ours = update(queue).where(queue.c.id == run.id, queue.c.token == run.token)
    return db.execute(ours.values(checkpoint=checkpoint)) == 1


def add(db: Session, runs: Sequence[RunRow]) -> None:
    db.insert_numbered(queue, runs)


def add_copies(db: Session, like: RunRow, arguments: Sequence[str]) -> None:
    db.insert_copies(queue, like, "args", arguments)


def rewrite(db: Session, runs: Sequence[RunRow]) -> None:
    db.upsert(queue, runs)


def remove(db: Session, runs: Sequence[RunRow]) -> None:
    for piece in chunks([run.id for run in runs]):
        db.execute(delete(queue).where(db.among(queue.c.id, piece)))


def archive(db: Session, runs: Sequence[RunRow]) -> None:
    remove(db, runs)
    db.insert(history, runs)


def restore(db: Session, runs: Sequence[RunRow]) -> None:
    for piece in chunks([run.id for run in runs]):
        db.execute(delete(history).where(db.among(history.c.id, piece)))
    db.insert(queue, runs)
