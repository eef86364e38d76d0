"""Statements on the buckets that limits are counted in. Their task's row is the lock for them."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, delete, func, select, tuple_

from tocsin.model.rows import BucketRow
from tocsin.store.session import Session, chunks
from tocsin.store.tables import buckets


def get(db: Session, task: str, names: Collection[str]) -> list[BucketRow]:
    queries = (
        db.select(buckets, buckets.c.task == task, db.among(buckets.c.bucket, piece)) for piece in chunks([*names])
    )
    return [bucket for query in queries for bucket in db.load(BucketRow, query)]


def with_throttled(db: Session, tasks: Collection[str], limit: int) -> list[BucketRow]:
    """Those that open soonest."""
    found = []
    for piece in chunks(sorted(tasks)):
        query = db.select(buckets, db.among(buckets.c.task, piece), buckets.c.opens_at.is_not(None))
        found += db.load(BucketRow, query.order_by(buckets.c.opens_at).limit(limit))
    return found


def any_throttled(db: Session) -> bool:
    return bool(db.fetch("SELECT 1 FROM tocsin_buckets WHERE namespace = :namespace AND opens_at IS NOT NULL LIMIT 1"))


def next_opening(db: Session, after: int) -> int | None:
    opens_at: int | None = db.scalar(
        select(func.min(buckets.c.opens_at)).where(db.ours(buckets), buckets.c.opens_at > after)
    )
    return opens_at


def put(db: Session, rows: Sequence[BucketRow]) -> None:
    db.upsert(buckets, rows)


def _is_stale(db: Session, now: int) -> ColumnElement[bool]:
    return db.ours(buckets) & buckets.c.opens_at.is_(None) & (buckets.c.stale_at < now)


def stale(db: Session, now: int, limit: int) -> list[tuple[str, str]]:
    query = select(buckets.c.task, buckets.c.bucket).where(_is_stale(db, now))
    return [(task, bucket) for task, bucket in db.rows(query.limit(limit))]


def remove_stale(db: Session, keys: Sequence[tuple[str, str]], now: int) -> None:
    db.execute(delete(buckets).where(_is_stale(db, now), tuple_(buckets.c.task, buckets.c.bucket).in_(keys)))
