"""What a caller's verbs return, beside jobs and runs."""

from dataclasses import dataclass, replace
from datetime import datetime

from tocsin._util.times import from_micros, parse_zone, to_micros
from tocsin.guard.approvals import recurs
from tocsin.guard.limits import Limits
from tocsin.guard.schedules import warnings_for
from tocsin.guard.updates import next_on
from tocsin.model.conversions import job_record
from tocsin.model.definitions import stored_schedule
from tocsin.model.records import Job
from tocsin.model.rows import ONE_SHOT_GRACE, JobRow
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


def last_instant(job: Job) -> datetime | None:
    """The end of its `ttl` or its `ends_at`, whichever comes first."""
    asked = job.policy.get("ends_at")
    return min(filter(None, [job.expires_at, asked and datetime.fromisoformat(asked)]), default=None)


def after_update(before: JobRow, row: JobRow, now: datetime) -> Job:
    """A skip is of one instant, so under other times the job runs on that day after all."""
    job = with_warnings(row)
    skipped = [at for at in before.notes.get("taken") or () if at > to_micros(now)]
    if skipped and (before.schedule, before.tz) != (row.schedule, row.tz):
        zone = parse_zone(row.tz)
        for day in dict.fromkeys(from_micros(at).astimezone(zone).date() for at in skipped):
            if next_on(row, day, to_micros(now)) is not None:
                job.warnings.append(f"a run on {day} was skipped, but the job now runs that day: skip again if need be")
    return job


def preview_of(row: JobRow, status: Status) -> Preview:
    job, limits, is_pending = with_warnings(row), status.limits, row.state == PENDING
    if status.jobs >= limits.max_jobs:
        job.warnings.append(f"you have {status.jobs} jobs and max_jobs is {limits.max_jobs}: remove one first")
    elif is_pending and status.pending >= limits.max_pending:
        job.warnings.append(f"{status.pending} jobs wait for approval and max_pending is {limits.max_pending}")
    times = JobView(row).coming(to_micros(status.now) - (0 if recurs(row) else ONE_SHOT_GRACE + 1), PREVIEWED)
    words = bind(stored_schedule(row.schedule), row.tz).describe()
    return Preview(words, row.tz, [*map(from_micros, times)], is_pending, job.expires_at, job.warnings)
