"""The planned runs whose times rest on data from outside the store."""

from typing import NamedTuple

from sqlalchemy import func, or_, select

from tocsin.store.session import Session
from tocsin.store.tables import jobs, queue


class Planned(NamedTuple):
    job: str
    schedule: str
    tz: str
    origin: int
    at: int | None


def by_outside_rules(db: Session, after: str, limit: int) -> list[Planned]:
    """The next planned occurrence of each job whose schedule has a zone or a country, by name."""
    first = select(func.min(queue.c.scheduled_for)).where(
        queue.c.namespace == jobs.c.namespace,
        queue.c.job == jobs.c.name,
        queue.c.kind == "scheduled",
        queue.c.scheduled_for > func.coalesce(jobs.c.cursor_at, 0),
    )
    query = select(jobs.c.name, jobs.c.schedule, jobs.c.tz, jobs.c.origin, first.scalar_subquery()).where(
        db.ours(jobs),
        jobs.c.name > after,
        jobs.c.state == "active",
        jobs.c.is_local == 0,
        or_(jobs.c.tz != "UTC", jobs.c.schedule.contains('"country"'), jobs.c.schedule.contains('"any_of"')),
    )
    return db.load(Planned, query.order_by(jobs.c.name).limit(limit))
