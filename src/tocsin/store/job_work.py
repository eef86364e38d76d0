"""Statements on the unfinished runs of one job."""

from sqlalchemy import ColumnElement, case, func, select

from tocsin.model.rows import RUNNING, SUCCEEDED
from tocsin.store.session import Session, constant
from tocsin.store.tables import queue

_IS_PLANNED = (queue.c.kind == constant("scheduled")) & queue.c.started_at.is_(None)


def _of(db: Session, job: str) -> ColumnElement[bool]:
    return db.ours(queue) & (queue.c.job == job) & (queue.c.state != SUCCEEDED) & (queue.c.cancelling == 0)


def count(db: Session, job: str) -> dict[str, int]:
    """Those that a pause of the job does not hold: "backfill", and of the others "running", "begun" and "queued"."""
    sort = case(
        (queue.c.kind == constant("backfill"), constant("backfill")),
        (queue.c.state == constant(RUNNING), constant("running")),
        (queue.c.started_at.is_not(None), constant("begun")),
        else_=constant("queued"),
    )
    query = select(sort.label("name"), func.count()).where(_of(db, job), ~_IS_PLANNED).group_by(sort)
    return {name: int(number) for name, number in db.rows(query)}


def ids(db: Session, job: str, only_backfill: bool) -> list[int]:
    wanted = queue.c.kind == "backfill" if only_backfill else ~_IS_PLANNED
    return sorted(db.column(select(queue.c.id).where(_of(db, job), wanted)))


def next_planned(db: Session, job: str) -> int | None:
    """The first occurrence that has a run which has not started."""
    at: int | None = db.scalar(select(func.min(queue.c.scheduled_for)).where(_of(db, job), _IS_PLANNED))
    return at
