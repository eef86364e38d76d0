"""Which jobs the planner reviews next, and how a reader sees a job whose review is still to come."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tocsin._util.sizes import Sizes
from tocsin.model.rows import JobRow
from tocsin.ops import routine
from tocsin.ops.editing import end_overrides_if_due
from tocsin.ops.pauses import resume_if_due
from tocsin.ops.unit_of_work import TransactionOptions, UnitOfWork, Unreadable
from tocsin.store import jobs, queue
from tocsin.store.session import Session


class Backlog(NamedTuple):
    now: int
    review_at: int | None  # the earliest of any job
    success_by: int | None  # how soon the most urgent job with an uncounted success needs its review
    timeout_at: int | None  # the earliest of any run that waits for a message
    has_messages: bool  # new ones


def backlog(db: Session, local: Collection[str] | None) -> Backlog:
    """`local` names the jobs whose callable schedules this program has; it is none if the program does not plan."""
    return Backlog(db.now(), None if local is None else jobs.next_review(db, local), *queue.for_planner(db))


def review_due(work: UnitOfWork, limit: int) -> int:
    """Review the jobs whose `review_at` has come, and return how many. Locked ones are left for later."""
    return _review(work, jobs.due_for_review(work.db, [*work.options.local_schedules], work.due_by, limit))


def review_succeeded(work: UnitOfWork, after: int, by: int, limit: int) -> int:
    """Likewise the jobs with a success that they have yet to count, and need to within that span."""
    return _review(work, queue.jobs_to_review(work.db, after, by, limit))


def _review(work: UnitOfWork, names: Collection[str]) -> int:
    locked = jobs.lock(work.db, set(names), skip_locked=True)
    done = routine.review(work, locked)
    work.take_locked([job for job in locked if job.name not in done])
    work.lock_free_jobs(set(names) - work.jobs.keys())  # to tell the removed ones, whose successes are archived
    for job in [job for job in work.jobs.values() if job.name not in done]:
        if job.notes_json is not None:
            end_overrides_if_due(work, job)
            resume_if_due(work, job)
        work.review(job)
        work.up_to_date.add(job.name)
    return len(work.jobs) + len(work.missing_jobs)


def up_to_date(db: Session, read: Callable[[], list[JobRow]], name: str | None = None) -> list[JobRow]:
    """The jobs that `read` gives, each as its coming review will leave it. It locks and writes nothing."""
    behind = queue.jobs_with_successes(db, job=name)  # asked first, so that a review in between hides nothing
    return [_previewed(db, job) if job.name in behind else job for job in read()]


def _previewed(db: Session, job: JobRow) -> JobRow:
    while True:
        runs, again = queue.get(db, queue.ids_of_jobs(db, [job.name])), jobs.get(db, job.name)
        if again is None or again.stats == job.stats:  # or a review has counted some of these runs meanwhile
            break
        job = again
    work = UnitOfWork(db, TransactionOptions(Sizes(), may_plan=True, local_schedules={}))
    work.add_job(preview := replace(job))
    work.track(runs)
    with suppress(Unreadable):
        work.review(preview)
        return preview
    return job
