"""Statements on the jobs of one principal."""

from tocsin.model.rows import JobRow
from tocsin.store.session import Session
from tocsin.store.tables import jobs


def open_jobs(db: Session, principal: str, now: int) -> list[JobRow]:
    """Those that have not ended. One past its time to live counts as ended before a planner has said so."""
    alive = jobs.c.expires_at.is_(None) | (jobs.c.expires_at >= now)
    return db.load(JobRow, db.select(jobs, jobs.c.principal == principal, jobs.c.ended_at.is_(None), alive))


def ended_since(db: Session, principal: str, since: int) -> list[JobRow]:
    return db.load(JobRow, db.select(jobs, jobs.c.principal == principal, jobs.c.ended_at > since))
