"""Writes what a transaction changed, with everything that follows from it."""

from tocsin._util.digests import digest
from tocsin.model.rows import (
    BLOCKED,
    BUSY,
    FINISHED,
    FOLLOWING,
    READY,
    RELEASED,
    SECOND,
    TIMED,
    WITHDRAWN,
    RunRow,
)
from tocsin.ops import alerts, children, on_failure, pipes
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork, stored_values
from tocsin.store import audit, jobs, named_locks, queue


def commit(work: UnitOfWork) -> None:
    """Ending a run can start or end others, such as a gathering run or an alert, so it writes until nothing changes."""
    if not (work.jobs or work.runs or work.new_runs or work.events or work.audit or work.missing_jobs):
        return
    _review_locked_jobs(work)
    _write_jobs(work)
    alerted = 0
    while True:
        _release_runs_of_removed_jobs(work)
        ended = write_runs(work)
        _release_followers(work, ended)
        pipes.gather(work, ended)
        children.follow(work, ended)
        on_failure.start_runs(work, ended)
        work.wake_dependants({run.job for run in ended if run.job})
        alerts.note_deliveries(work, ended)
        alerts.raise_alerts(work, work.events[alerted:])
        work.events += (recoveries := alerts.recoveries(work, ended))
        alerts.raise_alerts(work, recoveries)
        alerted = len(work.events)
        if not work.new_runs and not any(work.as_stored[id] != stored_values(run) for id, run in work.runs.items()):
            break
    audit.add(work.db, work.audit)


def _review_locked_jobs(work: UnitOfWork) -> None:
    """Whatever changed a job or ended one of its runs, this plans what comes next."""
    for job in work.jobs.values():
        if job.name not in work.removed_jobs and job.name not in work.up_to_date:
            work.review(job)


def _write_jobs(work: UnitOfWork) -> None:
    kept = [job for job in work.jobs.values() if job.name not in work.removed_jobs]
    jobs.add(work.db, [job for job in kept if job.name in work.new_jobs])
    jobs.rewrite(work.db, [job for job in kept if job.name not in work.new_jobs])
    jobs.remove(work.db, sorted(work.removed_jobs))
    if any(job.review_at is not None and job.review_at <= work.now + SECOND for job in kept):
        work.topics.add("plan")


def write_runs(work: UnitOfWork) -> list[RunRow]:
    """Store the runs as they now are, and return those that have ended."""
    db = work.db
    new = sorted((run for run in work.new_runs if run.state != WITHDRAWN), key=lambda run: run.listed_at)
    work.new_runs = []
    stored = list(work.runs.values())
    changed = [run for run in stored if not (was := work.as_stored[run.id]) or was != stored_values(run)]
    gone = [run for run in changed if run.state in FINISHED or run.state == WITHDRAWN]
    ended = [run for run in (*changed, *new) if run.state in FINISHED]
    for run in ended:
        work.prepare_for_history(run)

    queue.restore(db, [run for run in changed if work.as_stored[run.id] is None])
    queue.add(db, new)
    queue.remove(db, [run for run in gone if run.state == WITHDRAWN])
    queue.archive(db, ended)
    still_open = [run for run in changed if run.state not in FINISHED and run.state != WITHDRAWN]
    queue.rewrite(db, [run for run in still_open if work.as_stored[run.id] is not None])

    for run in gone:
        del work.runs[run.id]
    work.as_stored |= {run.id: stored_values(run) for run in still_open}
    work.runs |= {run.id: run for run in new if run.job and run.state not in FINISHED}
    work.as_stored |= {run.id: stored_values(run) for run in new if run.id in work.runs}
    work.events += [
        PendingEvent(f"run.{run.state}", run.job, run, run.reason or "", exception=work.exceptions.get(run.id))
        for run in ended
        if run.id not in work.announced
    ]
    if any(run.state in RELEASED for run in (*changed, *new)) or any(run.bucket is not None for run in changed):
        work.topics.add("work")
    return ended


def _release_runs_of_removed_jobs(work: UnitOfWork) -> None:
    """`retry` can bring these back. No review will release them, so this does, one at a time (G4)."""
    for name in sorted(work.missing_jobs - work.jobs.keys()):
        if any(run.job == name for run in work.runs.values()) or queue.ids_of_jobs(work.db, [name]):
            lock = f"removed:{digest(name)}"
            named_locks.lock(work.db, lock)
            work.track(queue.lock_of_jobs(work.db, [name]))
            runs = [run for run in work.runs.values() if run.job == name]
            blocked = sorted((run for run in runs if run.state == BLOCKED), key=lambda run: run.scheduled_for)
            if blocked and not any(run.state in RELEASED or run.state in BUSY for run in runs):
                first = blocked.pop(0)
                first.wait_until(first.queue_at, work.now)
            named_locks.remove(work.db, lock)


def _release_followers(work: UnitOfWork, ended: list[RunRow]) -> None:
    """A debounced run takes over the key of the run that it followed, however that ended."""
    work.track(queue.lock(work.db, {run.follower for run in ended if run.follower}))
    for run in ended:
        if (follower := work.runs.get(run.follower or 0)) and follower.state == FOLLOWING:
            follower.dedupe_key, follower.state = run.dedupe_key, READY if follower.due_at <= work.now else TIMED
