"""Statements on the buckets that limits are counted in. Each is guarded by the lock of its task or its pool."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, bindparam, delete, func, tuple_, update

from tocsin.model.rows import BucketRow
from tocsin.store.session import Session, chunks, kept_select
from tocsin.store.tables import buckets

_NEXT_OPENING = kept_select(buckets, func.min(buckets.c.opens_at).label("first")).where(
    buckets.c.opens_at > bindparam("after")
)


def get(db: Session, task: str, names: Collection[str]) -> list[BucketRow]:
    queries = (
        db.select(buckets, buckets.c.task == task, db.among(buckets.c.bucket, piece)) for piece in chunks([*names])
    )
    return [bucket for query in queries for bucket in db.load(BucketRow, query)]


def with_throttled(db: Session, queue: str, now: int, limit: int, skip: int) -> list[BucketRow]:
    """Those in a queue that no rate holds back, the most urgent first, and then the one served longest ago."""
    query = db.select(buckets, buckets.c.queue == queue, buckets.c.opens_at.is_not(None), buckets.c.opens_at + 0 <= now)
    return db.load(BucketRow, query.order_by(buckets.c.niceness, buckets.c.served_at).limit(limit).offset(skip))


def next_queue(db: Session, after: str) -> str | None:
    """Walks the names of the queues that have throttled runs, one index probe each."""
    found = db.fetch(
        "SELECT queue FROM tocsin_buckets WHERE namespace = :namespace AND opens_at IS NOT NULL AND queue > :after "
        "ORDER BY queue LIMIT 1",
        after=after,
    )
    return found[0][0] if found else None


def reopen_pooled(db: Session) -> None:
    """A pool's limits have changed, so the runs that wait for one are tried again."""
    waiting = (db.ours(buckets), buckets.c.opens_at.is_not(None), buckets.c.waits_for.is_not(None))
    db.execute(update(buckets).where(*waiting).values(opens_at=0, concurrency=None))


def next_opening(db: Session, after: int) -> int | None:
    opens_at: int | None = db.ask(_NEXT_OPENING, after=after)[0][0]
    return opens_at


def put(db: Session, rows: Sequence[BucketRow]) -> None:
    db.upsert(buckets, rows)


def _is_stale(now: object) -> ColumnElement[bool]:
    return buckets.c.opens_at.is_(None) & (buckets.c.stale_at < now)


_STALE = (
    kept_select(buckets, buckets.c.task, buckets.c.bucket).where(_is_stale(bindparam("now"))).limit(bindparam("limit"))
)


def stale(db: Session, now: int, limit: int) -> list[tuple[str, str]]:
    return [(task, bucket) for task, bucket in db.ask(_STALE, now=now, limit=limit)]


def remove_stale(db: Session, keys: Sequence[tuple[str, str]], now: int) -> None:
    db.execute(
        delete(buckets).where(db.ours(buckets), _is_stale(now), tuple_(buckets.c.task, buckets.c.bucket).in_(keys))
    )
