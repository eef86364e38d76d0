"""Reads."""

from collections.abc import Collection, Sequence
from typing import Any

from tocsin._util.sizes import is_name
from tocsin._util.times import from_micros
from tocsin.errors import NotFound, short_repr
from tocsin.model.records import Health, instance_record
from tocsin.model.rows import FAILED, SECOND, JobRow, RunRow, TaskRow, loads
from tocsin.ops.alerts import UNDELIVERED
from tocsin.rules.review import OVERDUE_AFTER
from tocsin.store import audit, buckets, instances, jobs, named_locks, queue, runs, tasks
from tocsin.store.session import Session

LISTED_PROBLEMS = 100


def job(db: Session, name: str) -> JobRow:
    found = jobs.get(db, name) if is_name(name) else None
    if found is None:
        raise NotFound(f"there is no job named {short_repr(name)}")
    return found


def run(db: Session, run_id: int) -> RunRow:
    found = runs.get(db, run_id)
    if found is None:
        raise NotFound(f"there is no run {run_id}")
    return found


def job_with_last_run(db: Session, name: str) -> tuple[JobRow, RunRow | None]:
    found = job(db, name)
    return found, None if found.last_run is None else runs.get(db, found.last_run)


def run_listing(db: Session, *, before_run: int | None, before_time: int | None, **filters: Any) -> list[RunRow]:
    before = None if before_time is None else (before_time, 0)
    if before_run is not None:
        before = run(db, before_run).listed_at, before_run
    found = runs.listing(db, before=before, **filters)
    name = filters["job"]
    if not found and name is not None and not runs.listing(db, job=name, limit=1):
        job(db, name)  # tells a misspelt name from a job with no runs
    return found


def published_tasks(db: Session) -> list[TaskRow]:
    return [task for task in tasks.published(db) if task.args_schema != "{}"]


def job_listing(db: Session, state: str | None = None, **filters: Any) -> list[JobRow]:
    """`state` may also be one of `JOB_TROUBLES`."""
    if state == "overdue":
        return jobs.listing(db, overdue_since=db.now() - OVERDUE_AFTER, **filters)
    return jobs.listing(db, failing=True, **filters) if state == "failing" else jobs.listing(db, state=state, **filters)


job_names = jobs.names
audit_trail = audit.listing


def next_review(db: Session, local: Collection[str]) -> tuple[int | None, int]:
    """When a job next needs a review, and the time."""
    return jobs.next_review(db, local), db.now()


def next_due(db: Session, local: Collection[str]) -> int | None:
    """The earliest time after now at which a run, a review, a rate or a timeout calls for work."""
    now = db.now()
    times = [jobs.next_review(db, local), queue.next_timer(db), queue.next_timeout(db), buckets.next_opening(db, now)]
    return min((time for time in times if time is not None and time > now), default=None)


def many_runs(db: Session, ids: Sequence[int]) -> list[RunRow]:
    """In the order given, without those that are gone."""
    found = {run.id: run for run in (*queue.get(db, ids), *runs.finished(db, ids))}
    return [found[run_id] for run_id in ids if run_id in found]


def health(db: Session) -> Health:
    now = db.now()
    records = [instance_record(row, now) for row in instances.listing(db)]
    overdue = jobs.overdue(db, now - OVERDUE_AFTER, LISTED_PROBLEMS)
    problems = [] if any(instance.live for instance in records) else ["no instance is live"]
    problems += [f"job {name!r} is overdue" for name in overdue]
    for row in jobs.troubled(db, now + 5 * SECOND, LISTED_PROBLEMS):
        if row.state == "disabled":
            problems.append(f"job {row.name!r} is parked, {row.reason}")
        else:
            problems.append(
                f"job {row.name!r} has already run its occurrence of {from_micros(row.floor):%Y-%m-%d %H:%M:%S} UTC, "
                "which is ahead of the store's clock: the clock was set back, and nothing is due until it catches up"
            )
    for run_id, text in map(loads, named_locks.values(db, UNDELIVERED)):
        if (failed := runs.get(db, run_id)) and failed.state == FAILED:  # pruning it ends the complaint
            problems.append(text)
    return Health(not problems, problems, records, overdue)
