"""A shortcut for the commonest review: a job's run has succeeded, or it has none yet, and its next is still to come.

It decides nothing of its own. It leaves the rows exactly as `rules.review` would, which a test checks, in a quarter of
the time. A job with an option or a note that is not listed here takes the full review.
"""

from tocsin.model.policy import RUN_OPTIONS
from tocsin.model.rows import BLOCKED, NEVER, SUCCEEDED, TIMED, RunRow
from tocsin.rules import jobs, planning
from tocsin.rules.review import GRACE_FOR_RELEASED, OVERDUE_AFTER
from tocsin.rules.snapshot import JobSnapshot, is_marked, is_on_schedule
from tocsin.rules.troubles import OVERRIDDEN, RETRYING

_OPTIONS = RUN_OPTIONS | {"misfire", "overlap", "jitter", "run_on_start", "each_host", "description"}
_NOTES = {"resumed_at", "pruned_through"}


def review(snapshot: JobSnapshot) -> bool:
    """False if the job needs the full review."""
    job, policy, timeline, runs = snapshot.job, snapshot.policy, snapshot.timeline, snapshot.runs
    if timeline is None or timeline.delay or not _is_plain(snapshot):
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


def _is_plain(snapshot: JobSnapshot) -> bool:
    job, policy = snapshot.job, snapshot.policy
    return (
        snapshot.may_plan
        and job.state == "active"
        and not (job.is_local or job.expires_at or job.has_line or job.awaits or job.late_at)
        and not (job.trouble or 0) & (RETRYING | OVERRIDDEN)
        and policy.model_fields_set <= _OPTIONS
        and policy.misfire != "skip"
        and (job.notes_json is None or job.notes.keys() <= _NOTES)
    )


def _waits_for(run: RunRow, occurrence: int) -> bool:
    return (
        run.state in (BLOCKED, TIMED)
        and run.started_at is None
        and run.scheduled_for == occurrence <= run.queue_at
        and is_on_schedule(run)
        and not is_marked(run, "spared")
    )
