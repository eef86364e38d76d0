"""Shortcuts for the reviews of plain jobs: those with no option or note that is not listed here.

They decide nothing of their own. They leave the rows exactly as `rules.review` would, which a test checks.
"""

from functools import lru_cache
from operator import attrgetter

from tocsin.model.definitions import stored_schedule
from tocsin.model.hosts import host_of
from tocsin.model.policy import RUN_OPTIONS, Policy
from tocsin.model.rows import BLOCKED, DAWN, MINUTE, NEVER, SUCCEEDED, TIMED, JobRow, RunRow
from tocsin.rules import jobs, planning
from tocsin.rules.review import GRACE_FOR_RELEASED, OVERDUE_AFTER
from tocsin.rules.snapshot import JobSnapshot, is_marked, is_on_schedule
from tocsin.rules.troubles import OVERRIDDEN, RETRYING
from tocsin.schedules import traits

_OPTIONS = RUN_OPTIONS | {"misfire", "overlap", "jitter", "run_on_start", "each_host", "description"}
_NOTES = {"resumed_at", "pruned_through"}
# What the review of a job reads, but for its totals and its age, and then what `is_plain` does.
_job_facts = attrgetter(
    *["task", "schedule", "tz", "policy", "facts", "cursor_at", "notes_json"],
    *["state", "is_local", "expires_at", "has_line", "awaits", "late_at", "trouble"],
)
_run_facts = attrgetter("task", "kind", "scheduled_for", "policy", "notes_json")


def is_plain(job: JobRow, policy: Policy) -> bool:
    return (
        job.state == "active"
        and not (job.is_local or job.expires_at or job.has_line or job.awaits or job.late_at)
        and not (job.trouble or 0) & (RETRYING | OVERRIDDEN)
        and policy.model_fields_set <= _OPTIONS
        and policy.misfire != "skip"
        and (job.notes_json is None or job.notes.keys() <= _NOTES)
    )


def likeness(job: JobRow, success: RunRow) -> object:
    """Equal for plain jobs whose reviews would come out the same, where each has only that success to count."""
    # A run that lasted into the next occurrence has a say in why that was skipped.
    is_long = (success.finished_at or 0) > (success.review_by or DAWN)
    depends_on_name = '"jitter"' in job.policy or host_of(job.name, job.policy)
    if is_long or depends_on_name or not is_on_schedule(success):  # a run off the schedule does not move the cursor
        return job.name
    is_new = max(job.origin, job.since or DAWN) + MINUTE >= success.scheduled_for
    age = (job.origin, job.since) if is_new or _counts_from_origin(job.schedule) else None
    return _job_facts(job), _run_facts(success), age


@lru_cache(maxsize=4096)
def _counts_from_origin(schedule: str) -> bool:
    try:
        return traits(stored_schedule(schedule)).counts_from_origin
    except Exception:  # its review will park the job
        return True


def follow(job: JobRow, reviewed: JobRow) -> None:
    """Give a job what a review has given one of the same `likeness`, but for the totals."""
    job.state, job.reason, job.ended_at = reviewed.state, reviewed.reason, reviewed.ended_at
    job.cursor_at, job.next_run_at, job.owed_since = reviewed.cursor_at, reviewed.next_run_at, reviewed.owed_since
    job.review_at, job.notes_json = reviewed.review_at, reviewed.notes_json


def review(snapshot: JobSnapshot) -> bool:
    """For a job whose run has succeeded, or that has none yet, and whose next is still to come. False for any other."""
    job, policy, timeline, runs = snapshot.job, snapshot.policy, snapshot.timeline, snapshot.runs
    if timeline is None or timeline.delay or not snapshot.may_plan or not is_plain(job, policy):
        return False
    ended = runs[:1] if runs and runs[0].state == SUCCEEDED and is_on_schedule(runs[0]) else []
    if len(planned := runs[len(ended) :]) > 1:
        return False
    planning.advance_cursor(snapshot)
    coming = timeline.after(job.floor)
    if coming is None or coming <= snapshot.now or planning.has_run_early(job, timeline, coming):
        return False
    if planned and not _waits_for(planned[0], coming):
        return False

    if ended:
        jobs.tally(job, ended)
        snapshot.counted += ended
    due = timeline.due(coming)
    run = planned[0] if planned else jobs.run_of(job, policy, "scheduled", coming, due, timeline.before(coming))
    runs[:] = [run]
    following = timeline.after(coming)
    run.state, run.review_by = TIMED, following or NEVER
    run.expires_at = None if policy.misfire == "all" else following
    job.next_run_at, job.owed_since = run.due_at, max(run.queue_at, job.notes.get("resumed_at") or job.origin)
    grace = 0 if policy.overlap == "allow" else GRACE_FOR_RELEASED
    job.review_at = min(coming + grace, job.owed_since + OVERDUE_AFTER, run.expires_at or NEVER)
    return True


def _waits_for(run: RunRow, occurrence: int) -> bool:
    return (
        run.state in (BLOCKED, TIMED)
        and run.started_at is None
        and run.scheduled_for == occurrence <= run.queue_at
        and is_on_schedule(run)
        and not is_marked(run, "spared")
    )
