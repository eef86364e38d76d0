"""Statements on the runs that limits apply to."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, update

from tocsin.model.rows import READY, RUNNING, THROTTLED
from tocsin.store.claiming.base import Claim
from tocsin.store.dialects.batches import Values
from tocsin.store.hints import ours_unindexed
from tocsin.store.session import Session, chunks, constant
from tocsin.store.tables import queue


def _throttled(db: Session, task: str) -> list[ColumnElement[bool]]:
    return [db.ours(queue), queue.c.state == constant(THROTTLED), queue.c.task == task]


def _ready(db: Session, claim: Claim, *columns: ColumnElement[Any]) -> Select[Any]:
    ready = (queue.c.state == constant(READY), queue.c.queue == claim.queue, queue.c.task.in_(claim.tasks))
    unexpired = queue.c.expires_at.is_(None) | (queue.c.expires_at > claim.due_by)
    for_here = queue.c.only_host.is_(None) | (queue.c.only_host == claim.host_name)
    query = select(*columns).where(db.ours(queue), *ready, queue.c.owner.is_(None), unexpired, for_here)
    return query.with_hint(queue, "FORCE INDEX (tocsin_queue_task)", "mysql")


def first_throttled(db: Session, task: str, bucket: str, limit: int) -> dict[int, int]:
    """The ids of a bucket's most urgent throttled runs, each with its niceness."""
    found = db.fetch(
        "SELECT id, niceness FROM tocsin_queue WHERE namespace = :namespace AND state = 'throttled' "
        "AND bucket = :bucket AND task = :task ORDER BY niceness, queue_at LIMIT :limit",
        bucket=bucket,
        task=task,
        limit=limit,
    )
    return {row[0]: row[1] for row in found}


def first_of_each_bucket(db: Session, claim: Claim) -> list[int]:
    """Reads every ready run of the claim's tasks, so it is for seeing past a flood while that is being throttled."""
    first = func.min(queue.c.id).label("first")
    query = _ready(db, claim, first).where(queue.c.niceness <= claim.max_niceness)
    query = query.group_by(queue.c.task, queue.c.bucket, queue.c.niceness)
    return db.column(query.order_by(queue.c.niceness, first).limit(claim.limit))


def throttle(db: Session, claim: Claim, buckets: Collection[str]) -> None:
    """Up to `claim.limit` ready runs in these buckets, unread. A job's runs get their true bucket only when read."""
    query = _ready(db, claim, queue.c.id).where(queue.c.bucket.in_(buckets), queue.c.job.is_(None))
    for piece in chunks(db.column(query.limit(claim.limit))):
        still_ready = select(queue.c.id).where(db.among(queue.c.id, piece), queue.c.state.concat("") == READY)
        still_ready = still_ready.with_hint(queue, "FORCE INDEX (PRIMARY)", "mysql")
        if ids := db.column(still_ready.with_for_update(skip_locked=True)):
            db.execute(update(queue).where(db.among(queue.c.id, ids)).values(state=THROTTLED))


def unthrottle(db: Session, task: str) -> None:
    for piece in chunks(db.column(select(queue.c.id).where(*_throttled(db, task)))):
        still_throttled = queue.c.state.concat("") == THROTTLED
        db.execute(update(queue).where(db.among(queue.c.id, piece), still_throttled).values(state=READY))


def running(db: Session) -> Sequence[Values]:
    """The running runs, counted by task, bucket and pool."""
    keys = queue.c.task, queue.c.bucket, queue.c.pool
    query = select(*keys, func.count()).where(queue.c.owner > 0, queue.c.state.concat("") == RUNNING)
    query = query.where(ours_unindexed(db, queue)).with_hint(queue, "FORCE INDEX (tocsin_queue_owned)", "mysql")
    return db.rows(query.group_by(*keys))
