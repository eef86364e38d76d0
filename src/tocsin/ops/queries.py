"""Reads."""

from collections.abc import Collection, Sequence
from typing import Any

from tocsin._util.sizes import is_name
from tocsin.errors import NotFound
from tocsin.model.rows import JobRow, RunRow, TaskRow
from tocsin.ops.reviews import up_to_date
from tocsin.rules.review import OVERDUE_AFTER
from tocsin.store import audit, buckets, jobs, queue, runs, search, tasks
from tocsin.store.runs import Place, RunFilter
from tocsin.store.session import Session
from tocsin.store.snapshots import as_committed, may_be_stale

job = jobs.require


def current_job(db: Session, name: str) -> JobRow:
    """For showing: with the successes that it has yet to count."""
    return up_to_date(db, lambda: [job(db, name)], name if is_name(name) else "")[0]


def run(db: Session, run_id: int) -> RunRow:
    found = runs.get(db, run_id)
    if found is None and may_be_stale(db):
        found = as_committed(db, lambda now: runs.get(now, run_id))
    if found is None:
        raise NotFound(f"there is no run {run_id}")
    return found


def moved_run(db: Session, run_id: int) -> RunRow:
    """One that a lock did not find in the table where it was sought. A caller's snapshot may still show it there."""
    locked = (runs.finished(db, [run_id], lock=True) or queue.lock(db, [run_id])) if may_be_stale(db) else []
    return locked[0] if locked else run(db, run_id)


def job_with_last_run(db: Session, name: str) -> tuple[JobRow, RunRow | None]:
    found = current_job(db, name)
    return found, None if found.last_run is None else runs.get(db, found.last_run)


def run_listing(
    db: Session, wanted: RunFilter, before_run: int | None, before_time: int | None, limit: int
) -> list[RunRow]:
    before = None if before_time is None else (before_time, 0)
    if before_run is not None:
        before = run(db, before_run).listed_at, before_run
    found = search.listing(db, wanted, before, limit)
    if not found and wanted.job is not None and not runs.listing(db, job=wanted.job, limit=1):
        job(db, wanted.job)  # tells a misspelt name from a job with no runs
    return found


def run_page(db: Session, wanted: RunFilter, before_run: int | None, limit: int) -> tuple[list[RunRow], Place | None]:
    """Quick however few runs match. If it stopped before it had `limit`, also the place to go on from."""
    before = None if before_run is None else (run(db, before_run).listed_at, before_run)
    return search.newest_part(db, wanted, before, limit)


def published_tasks(db: Session) -> list[TaskRow]:
    return [task for task in tasks.published(db) if task.args_schema != "{}"]


def job_listing(db: Session, state: str | None = None, **filters: Any) -> list[JobRow]:
    """`state` may also be one of `JOB_TROUBLES`."""
    return up_to_date(db, lambda: jobs.listing(db, **state_filter(db, state), **filters))


def state_filter(db: Session, state: str | None) -> dict[str, Any]:
    if state == "overdue":
        return {"overdue_since": db.now() - OVERDUE_AFTER}
    return {"failing": True} if state == "failing" else {"state": state}


job_names = jobs.names
audit_trail = audit.listing
audit_search = audit.search


def next_due(db: Session, local: Collection[str]) -> int | None:
    """The earliest time after now at which a run, a review, a rate or a timeout calls for work."""
    now = db.now()
    times = [jobs.next_review(db, local), queue.next_timer(db), queue.next_timeout(db), buckets.next_opening(db, now)]
    times.append(queue.for_planner(db)[1])
    return min((time for time in times if time is not None and time > now), default=None)


def many_runs(db: Session, ids: Sequence[int]) -> list[RunRow]:
    """In the order given, without those that are gone."""
    found = {run.id: run for run in (*queue.get(db, ids), *runs.finished(db, ids))}
    return [found[run_id] for run_id in ids if run_id in found]
