"""Statements on runs' steps, and on the runs that wait in one."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, func, select, update

from tocsin.model.rows import RECEIVING, RunRow
from tocsin.model.steps import StepRow
from tocsin.store.session import Session, chunks, constant
from tocsin.store.tables import queue, steps

_LAST_POSITION = select(func.max(steps.c.position)).where(steps.c.run_id == queue.c.id).scalar_subquery()
_BY_ID = "FORCE INDEX (PRIMARY)"


def of_run(db: Session, run_id: int, after: int = 0) -> list[StepRow]:
    query = db.select(steps, steps.c.run_id == run_id, steps.c.position > after)
    return db.load(StepRow, query.order_by(steps.c.position))


def at(db: Session, run_id: int, positions: Sequence[int]) -> list[StepRow]:
    query = db.select(steps, steps.c.run_id == run_id, steps.c.position.in_(positions))
    return db.load(StepRow, query.order_by(steps.c.position))


def get(db: Session, run_id: int, position: int) -> StepRow | None:
    return next(iter(db.load(StepRow, db.select(steps, steps.c.run_id == run_id, steps.c.position == position))), None)


def lock_claims(db: Session, ids: Collection[int], *, skip_locked: bool) -> dict[int, tuple[int | None, int]]:
    """By id: the token, and whether someone asked to cancel."""
    query = select(queue.c.id, queue.c.token, queue.c.cancelling).where(db.among(queue.c.id, sorted(ids)))
    locking = query.with_hint(queue, _BY_ID, "mysql").with_for_update(skip_locked=skip_locked)
    return {run_id: (token, cancelling) for run_id, token, cancelling in db.rows(locking)}


def put(db: Session, rows: Sequence[StepRow]) -> None:
    """Of runs that this transaction has locked."""
    if rows:
        rewrite(db, rows)
        runs = update(queue).where(db.among(queue.c.id, sorted({row.run_id for row in rows})))
        db.execute(runs.with_hint(_BY_ID, dialect_name="mysql").values(steps=_LAST_POSITION))


def rewrite(db: Session, rows: Sequence[StepRow]) -> None:
    db.upsert(steps, rows)


def discard(db: Session, run_id: int, positions: Sequence[int]) -> None:
    for piece in chunks(positions):
        db.execute(delete(steps).where(steps.c.run_id == run_id, db.among(steps.c.position, piece)))


def remove(db: Session, ids: Sequence[int]) -> None:
    for piece in chunks(ids):
        db.execute(delete(steps).where(db.among(steps.c.run_id, piece)))


def awaited_topics(db: Session, topics: Sequence[str]) -> set[str]:
    waiting = db.ours(steps), db.among(steps.c.topic, topics), steps.c.finished_at.is_(None)
    return set(db.column(select(steps.c.topic).where(*waiting).distinct()))


def receivers(db: Session, topic: str, limit: int) -> list[StepRow]:
    """The longest waiting first, without those whose run has ended."""
    state = select(queue.c.state).where(queue.c.id == steps.c.run_id).scalar_subquery()
    query = db.select(steps, steps.c.topic == topic, steps.c.finished_at.is_(None), state.is_not(None))
    return db.load(StepRow, query.order_by(steps.c.started_at, steps.c.run_id).limit(limit))


def runs_timed_out(db: Session, now: int, limit: int) -> list[RunRow]:
    query = db.select(queue, queue.c.state == constant(RECEIVING), queue.c.queue_at <= now)
    return db.load(RunRow, query.order_by(queue.c.queue_at).limit(limit))
