"""The routine review of jobs whose only run has succeeded. That run goes to the history without being loaded."""

from collections.abc import Collection
from contextlib import suppress

from tocsin.model.definitions import stored_schedule
from tocsin.model.policy import load_policy
from tocsin.model.rows import JobRow, RunRow
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules import routine
from tocsin.rules.snapshot import JobSnapshot
from tocsin.rules.timeline import Timeline
from tocsin.store import jobs, queue


def review(work: UnitOfWork, names: Collection[str]) -> set[str]:
    """Returns the names of those that it could review. It writes at once, so `work` must hold none of them yet."""
    db = work.db
    locked = jobs.lock(db, names, skip_locked=True)
    successes = queue.lone_successes(db, [job.name for job in locked])
    work.load_tasks({job.task for job in locked})
    reviewed, coming = list[JobRow](), list[RunRow]()
    for job in locked:
        if (success := successes.get(job.name)) and (run := _next_run(work, job, success)):
            reviewed.append(job)
            coming.append(run)
    done = {job.name for job in reviewed}
    if reviewed:
        jobs.rewrite(db, reviewed)
        queue.add(db, sorted(coming, key=lambda run: run.listed_at))
        queue.move_to_history(db, [successes[name].id for name in done])
        work.wake_dependants(done)
        work.topics.add("work")
    return done


def _next_run(work: UnitOfWork, job: JobRow, success: RunRow) -> RunRow | None:
    task = work.task(job.task)
    # With a retention of its own, or after a question, a run may need changes as it is archived.
    if (
        task is None
        or job.is_local
        or "retention" in (success.policy or "")
        or '"fields"' in (success.notes_json or "")
    ):
        return None
    with suppress(Exception):  # the full review parks a job that cannot be read
        policy = load_policy(task.policy, job.policy)
        timeline = Timeline(job, stored_schedule(job.schedule), policy)
        snapshot = JobSnapshot(job, policy, timeline, [success], work.due_by, work.options.may_plan)
        if policy.keep_args == "always" and routine.review(snapshot):
            return snapshot.runs[0]
    return None
