"""What a job has under way and planned: counting it, and skipping its next run."""

from typing import NamedTuple

from tocsin._util.times import in_utc
from tocsin.errors import Conflict
from tocsin.model.rows import CANCELLED, PENDING, UNFINISHED, JobRow, RunRow
from tocsin.ops.overview import JobView
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.jobs import run_of
from tocsin.store import job_work, jobs
from tocsin.store.session import Session


class Ongoing(NamedTuple):
    """The unfinished runs of a job that go on if it is paused, and the next one that would not."""

    next_planned: int | None
    backfill_size: int
    backfill: int = 0
    running: int = 0
    begun: int = 0  # they wait to retry or to continue, or for input
    queued: int = 0

    @property
    def total(self) -> int:
        return self.backfill + self.running + self.begun + self.queued


def ongoing(db: Session, name: str) -> Ongoing:
    counts = job_work.count(db, name)
    size = max(jobs.require(db, name).notes.get("backfill_size") or 0, counts.get("backfill", 0))
    return Ongoing(job_work.next_planned(db, name), size, **counts)


def next_occurrence(work: UnitOfWork, job: JobRow) -> int | None:
    """The first that is still to come, and has not been skipped."""
    return next(iter(JobView(job).coming(work.now, 1)), None)


def skip(work: UnitOfWork, job: JobRow, occurrence: int, actor: str | None) -> RunRow:
    """Cancel the run of one occurrence, unless it has started. One to come gets a run to cancel if it has none yet."""
    runs = [run for run in work.runs_of(job) if (run.kind, run.scheduled_for) == ("scheduled", occurrence)]
    run = next((run for run in runs if run.state in PENDING and run.started_at is None), None)
    if run is None:
        is_to_come = JobView(job).coming(max(work.now, occurrence - 1), 1) == [occurrence]
        if any(each.state in UNFINISHED for each in runs) or not is_to_come:
            cause = "it has started, or was skipped or moved"
            raise Conflict(f"the run of {in_utc(occurrence)} is no longer planned: {cause}")
        run = work.add_run(run_of(job, work.policy(job.task, job.policy), "scheduled", occurrence, occurrence))
    run.end(CANCELLED, "skipped on request", work.now)
    work.add_audit(actor, "skip", job, f"the run at {in_utc(occurrence)}")
    return run
