"""What a job has under way and planned: counting it, and skipping its next run."""

from typing import NamedTuple

from tocsin.errors import Conflict
from tocsin.model.rows import PENDING
from tocsin.ops import runs
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.timeline import in_utc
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


def skip(work: UnitOfWork, name: str, occurrence: int, actor: str | None) -> None:
    """Cancel the run of one occurrence, unless it has started."""
    for run in work.runs_of(work.job(name)):
        if (run.kind, run.scheduled_for, run.started_at) == ("scheduled", occurrence, None) and run.state in PENDING:
            runs.cancel(work, run.id, actor)
            return
    raise Conflict(f"the run of {in_utc(occurrence)} is no longer planned: it has started, or was skipped or moved")
