"""What a caller's verbs return, beside jobs and runs."""

from dataclasses import dataclass, replace
from datetime import datetime

from tocsin._util.times import from_micros, to_micros
from tocsin.guard.approvals import recurs
from tocsin.guard.limits import Limits
from tocsin.guard.schedules import warnings_for
from tocsin.model.records import Job, job_record, stored_schedule
from tocsin.model.rows import MINUTE, JobRow
from tocsin.ops.approval import PENDING
from tocsin.ops.overview import JobView
from tocsin.schedules import bind

PREVIEWED = 5


@dataclass(frozen=True)
class Status:
    """`jobs` counts against `max_jobs`, and includes the `pending` ones, which count against `max_pending`."""

    principal: str
    now: datetime
    tz: str
    jobs: int
    pending: int
    limits: Limits


@dataclass(frozen=True)
class Preview:
    """A job that was not stored. `expires_at` is when `ttl` would end it, or end its wait for approval."""

    description: str
    tz: str
    next_times: list[datetime]
    needs_approval: bool
    expires_at: datetime | None
    warnings: list[str]


def with_warnings(row: JobRow) -> Job:
    job = job_record(row)
    return replace(job, warnings=warnings_for(job.schedule, job.tz)) if job.schedule else job


def preview_of(row: JobRow, status: Status) -> Preview:
    job, limits, is_pending = with_warnings(row), status.limits, row.state == PENDING
    if status.jobs >= limits.max_jobs:
        job.warnings.append(f"you have {status.jobs} jobs and max_jobs is {limits.max_jobs}: remove one first")
    elif is_pending and status.pending >= limits.max_pending:
        job.warnings.append(f"{status.pending} jobs wait for approval and max_pending is {limits.max_pending}")
    times = JobView(row).coming(to_micros(status.now) - (0 if recurs(row) else MINUTE + 1), PREVIEWED)
    words = bind(stored_schedule(row.schedule), row.tz).describe()
    return Preview(words, row.tz, [*map(from_micros, times)], is_pending, job.expires_at, job.warnings)
