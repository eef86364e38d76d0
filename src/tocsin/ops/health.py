"""What is wrong with the store's instances and jobs, and what deserves a warning."""

import shlex
from collections.abc import Iterator

from tocsin.model.findings import Finding
from tocsin.model.records import Health, instance_record
from tocsin.model.rows import FAILED, SECOND, JobRow, loads
from tocsin.ops.alerts import UNDELIVERED
from tocsin.ops.jobs import ALL_PAUSED
from tocsin.rules.review import OVERDUE_AFTER
from tocsin.rules.timeline import in_utc
from tocsin.store import holds, instances, jobs, named_locks, runs
from tocsin.store.session import Session

LISTED = 100


def health(db: Session) -> Health:
    now = db.now()
    records = [instance_record(row, now) for row in instances.listing(db)]
    overdue = jobs.overdue(db, now - OVERDUE_AFTER, LISTED)
    problems = [] if any(instance.live for instance in records) else [Finding("no instance is live", "no_instance")]
    problems += [Finding(f"job {name!r} is overdue", "job_overdue", name) for name in overdue]
    problems += [*map(_job_problem, jobs.troubled(db, now + 5 * SECOND, LISTED)), *_undelivered_alerts(db)]
    return Health(not problems, problems, records, overdue, [*_pauses(db)])


def _job_problem(job: JobRow) -> Finding:
    if job.state == "disabled":
        return Finding(f"job {job.name!r} is parked, {job.reason}", "job_parked", job.name)
    text = (
        f"job {job.name!r} has already run its occurrence of {in_utc(job.floor)}, "
        "which is ahead of the store's clock: the clock was set back, and nothing is due until it catches up"
    )
    return Finding(text, "clock_set_back", job.name)


def _undelivered_alerts(db: Session) -> Iterator[Finding]:
    for run_id, text in map(loads, named_locks.values(db, UNDELIVERED)):
        if (failed := runs.get(db, run_id)) and failed.state == FAILED:  # pruning it ends the complaint
            yield Finding(text, "alert_undelivered", failed.task)


def _pauses(db: Session) -> Iterator[Finding]:
    if named_locks.get(db, ALL_PAUSED) is not None:
        yield Finding("all jobs are paused: `tocsin resume --all` lifts that", "all_paused")
    for hold in holds.listing(db):
        since = f"since {in_utc(hold.since)}" + (f", by {hold.actor}" if hold.actor else "")
        advice = f"`tocsin resume --{hold.kind} {shlex.quote(hold.name)}` lifts that"
        yield Finding(f"the {hold.kind} {hold.name!r} is paused, {since}: {advice}", f"{hold.kind}_paused", hold.name)
