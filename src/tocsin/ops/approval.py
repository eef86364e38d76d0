"""Asking for a person's approval of a job, and the two answers."""

from datetime import timedelta
from hashlib import sha256

from tocsin._util.times import in_utc, micros, parse_duration
from tocsin.errors import Conflict
from tocsin.model.definitions import stored_schedule
from tocsin.model.rows import JobRow, dumps, loads
from tocsin.ops import jobs
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork
from tocsin.schedules import bind, traits

PENDING = "pending_approval"


def request(work: UnitOfWork, job: JobRow) -> None:
    job.state = PENDING
    words = bind(stored_schedule(job.schedule), job.tz).describe()
    work.events.append(
        PendingEvent("job.pending_approval", job.name, text=f"{job.principal} asks to run {job.task} {words}")
    )


def default_ttl(job: JobRow) -> timedelta | None:
    """That of the limits under which it was asked for."""
    limit = loads(job.facts, {}).get("caller", {}).get("limits", {}).get("ttl")
    return parse_duration(limit) if limit else None


def digest(job: JobRow) -> str:
    """Stands for all that a request asks. Unlike an audit id, it holds whatever order transactions commit in."""
    asked = [job.task, job.schedule, job.tz, job.origin, job.args, job.policy, job.facts]
    return sha256(dumps(asked).encode()).hexdigest()[:32]


def approve(
    work: UnitOfWork, name: str, actor: str | None, ttl: timedelta | None, shown: str | None = None
) -> tuple[JobRow, bool]:
    """The job, and whether it was still waiting."""
    job = _reviewed(work, name, shown)
    if job.state != PENDING:
        return job, False
    ttl = None if traits(stored_schedule(job.schedule)).is_one_shot else ttl or default_ttl(job)
    job.state, job.expires_at = "active", None if ttl is None else work.now + micros(ttl)
    job.note(resumed_at=work.now)  # the wait does not make it overdue
    until = "" if job.expires_at is None else f"until {in_utc(job.expires_at)}"
    work.add_audit(actor, "approve", job, until or None)
    work.events.append(PendingEvent("job.approved", job.name, text=until))
    return job, True


def reject(work: UnitOfWork, name: str, actor: str | None, shown: str | None = None) -> tuple[JobRow, bool]:
    """The job, and whether it was still waiting."""
    job = _reviewed(work, name, shown)
    if job.state != PENDING:
        return job, False
    jobs.close(work, job, "rejected")
    work.add_audit(actor, "reject", job)
    work.events.append(PendingEvent("job.rejected", job.name))
    return job, True


def _reviewed(work: UnitOfWork, name: str, shown: str | None) -> JobRow:
    """A request whose time is over expires here, even if no planner has been running. `shown` is a `digest`."""
    work.review(job := work.job(name))
    if job.state == PENDING and shown is not None and shown != digest(job):
        raise Conflict("The request has changed since this page was loaded: look again.")
    return job
