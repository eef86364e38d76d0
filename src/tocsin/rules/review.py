"""A review brings a job and its runs up to date: `prepare`, `catch_up`, then `plan_next`.

`UnitOfWork.review` calls them under the job's lock, and in between looks up the runs that the option `needs` names.
With `closing`, the schedule is about to go: what has come due gets a run or a record, and no more is planned.
"""

from collections.abc import Sequence

from tocsin._util.times import in_utc
from tocsin.model.overrides import first_end
from tocsin.model.rows import (
    AWAITING,
    BLOCKED,
    BUSY,
    CANCELLED,
    ENDED,
    FAILED,
    FINISHED,
    LINED_UP,
    MINUTE,
    NEVER,
    RECEIVING,
    RELEASED,
    RUNNING,
    SECOND,
    UNFINISHED,
    WAITING,
    RunRow,
)
from tocsin.rules import dependencies, jobs, overlap, planning, troubles
from tocsin.rules.dependencies import Need
from tocsin.rules.snapshot import JobSnapshot, is_marked, is_on_schedule
from tocsin.rules.timeline import Timeline, end_of

OVERDUE_AFTER = 5 * MINUTE
# A released run starts with no help from the planner. If it also ends within this time, its end brings the only review.
GRACE_FOR_RELEASED = 2 * SECOND
# Finishing a needed run calls for a review at once; this covers one that finished at the very same moment.
NEEDS_POLL = 2 * SECOND
RETRY_CALLABLE_AFTER = MINUTE  # when it has raised, and its job is parked


def prepare(snapshot: JobSnapshot) -> None:
    jobs.settle_state(snapshot.job, snapshot.policy)
    planning.advance_cursor(snapshot)
    snapshot.first_floor = snapshot.job.floor
    _restart_delay(snapshot)
    if snapshot.timeline:
        planning.note_previous(snapshot, snapshot.timeline)


def catch_up(snapshot: JobSnapshot, *, closing: bool) -> None:
    """Give each occurrence up to now a run or a skipped record, and apply the lateness rules."""
    job, timeline = snapshot.job, snapshot.timeline
    if job.state == "active" and timeline and (snapshot.may_plan or closing):
        planning.plan_due(snapshot, timeline)
    if closing and timeline and job.state in ("active", "paused", "disabled"):
        planning.record_missed(snapshot, timeline, snapshot.now, "missed")
    if job.state in ("active", "done"):
        planning.drop_late(snapshot)
    _expire(snapshot)
    _end_unapproved(snapshot)
    overlap.release_backfills(snapshot)


def plan_next(snapshot: JobSnapshot, needs: Sequence[tuple[RunRow, Need | None]], *, closing: bool) -> None:
    """Count the runs that ended, store the next occurrence, and release the runs that may start."""
    job, timeline = snapshot.job, snapshot.timeline
    unready = dependencies.apply(snapshot, needs)
    _count_ended(snapshot)
    _restart_delay(snapshot)
    if closing or job.state != "active" or (timeline and timeline.delay and _runs_holding_up_delay(snapshot)):
        planning.withdraw(snapshot)
    elif timeline and snapshot.may_plan and not _is_behind(snapshot, timeline):
        planning.plan_ahead(snapshot, timeline)
    if not closing:
        _finish_if_exhausted(snapshot)
    if snapshot.policy.needs:
        unready += [run for run in snapshot.planned() if run.id == 0]  # just planned, so their needs are unchecked
    overlap.release_runs(snapshot, unready)
    troubles.note_retries(snapshot)
    troubles.note_overrides(job)
    troubles.watch_deadline(snapshot)
    _set_times(snapshot)
    _set_review_by(snapshot)


def _is_behind(snapshot: JobSnapshot, timeline: Timeline) -> bool:
    """Whether a run is due, and the next so near that storing it now, only to block it, would add to an overload."""
    if len(snapshot.runs) != 1 or snapshot.policy.overlap == "allow" or snapshot.policy.lookahead:
        return False
    if snapshot.planned() or not snapshot.unstarted():
        return False
    following = timeline.after(snapshot.job.floor)
    return following is not None and following <= snapshot.now + SECOND


def _runs_holding_up_delay(snapshot: JobSnapshot) -> list[RunRow]:
    """The runs that must end before a fixed delay starts to count: all but the next, planned one."""
    planned = set(map(id, snapshot.planned()))
    busy = (
        run
        for run in snapshot.runs
        if run.state in FINISHED or (run.state in UNFINISHED and run.state not in (AWAITING, RECEIVING))
    )
    return [run for run in busy if id(run) not in planned]


def _restart_delay(snapshot: JobSnapshot) -> None:
    if snapshot.timeline and snapshot.timeline.delay:
        snapshot.timeline.restart(None if _runs_holding_up_delay(snapshot) else snapshot.job.floor)


def _expire(snapshot: JobSnapshot) -> None:
    job, timeline, end = snapshot.job, snapshot.timeline, end_of(snapshot.job, snapshot.policy)
    if end is None or snapshot.now <= end or job.state in ENDED:
        return
    if job.state == "active":
        if timeline is None or timeline.after(job.floor) is not None:
            return  # occurrences from before the end are still to be planned
    else:
        if timeline and job.state != "pending_approval":
            planning.record_missed(snapshot, timeline, end, "missed")
        planning.withdraw(snapshot)
        for run in snapshot.unstarted():
            planning.skip(run, "missed", snapshot.now)
    jobs.end(job, "done", "expired", snapshot.now)
    snapshot.events.append(("job.expired", f"its time ended at {in_utc(end)}"))


def _end_unapproved(snapshot: JobSnapshot) -> None:
    """No attempt starts once a guarded job's approval is over, not even for an occurrence from before."""
    end, now = snapshot.job.expires_at, snapshot.now
    for run in snapshot.runs if end is not None and now > end else ():
        if run.state in UNFINISHED and run.state != RUNNING and is_on_schedule(run):
            if run.started_at is None:
                planning.skip(run, "expired", now)
            else:
                run.end(*((FAILED, run.reason) if is_marked(run, "retrying") else (CANCELLED, "expired")), now)


def _count_ended(snapshot: JobSnapshot) -> None:
    job, pause_after = snapshot.job, snapshot.policy.pause_after
    ended = [run for run in snapshot.runs if run.state in FINISHED]
    if not ended:
        return
    planning.advance_cursor(snapshot)
    jobs.tally(job, ended)
    if snapshot.timeline and snapshot.timeline.delay:
        job.since = max(job.floor, *(max(run.finished_at or 0, run.scheduled_for) for run in ended))
        planning.withdraw(snapshot)
    # Dropping them makes sure that a second review in the same transaction does not count them again.
    snapshot.counted += ended
    snapshot.runs[:] = [run for run in snapshot.runs if run.state not in FINISHED]
    if pause_after is not None and job.failures_in_a_row >= pause_after and job.state not in ENDED:
        why = "a run failed" if job.failures_in_a_row == 1 else f"{job.failures_in_a_row} runs failed in a row"
        if jobs.hold(job, jobs.AUTOMATIC, why):
            jobs.settle_state(job, snapshot.policy)
            snapshot.events.append(("job.paused", why))


def _finish_if_exhausted(snapshot: JobSnapshot) -> None:
    job, timeline = snapshot.job, snapshot.timeline
    if job.state != "active" or timeline is None or timeline.delay:
        return
    if timeline.traits.runs_at_start or timeline.traits.is_on_demand:
        return
    if any(run.kind == "scheduled" and run.state in UNFINISHED for run in snapshot.runs):
        return
    taken, expires = set(job.notes.get("taken") or ()), end_of(job, snapshot.policy) is not None
    if (timeline.traits.is_one_shot or not expires) and all(at in taken for at in timeline.following(job.floor)):
        jobs.end(job, "done", None, snapshot.now)


def _set_times(snapshot: JobSnapshot) -> None:
    job, timeline, now = snapshot.job, snapshot.timeline, snapshot.now
    end = end_of(job, snapshot.policy)
    times = [] if end is None or job.state in ENDED else [end + 1]
    if job.late_at is not None and job.late_at > now:
        times.append(job.late_at)
    if job.is_local and job.state == "disabled" and job.reason:
        times.append(now + RETRY_CALLABLE_AFTER)
    if job.notes_json is not None:  # the planner ends these, in `ops.reviews`
        ends = [first_end(job), *(job.notes.get("held_until") or {}).values()]
        times += [max(at, now) for at in ends if at is not None]
    if job.awaits:
        times.append(now + NEEDS_POLL)
    backfills = [run.state for run in snapshot.runs if run.kind == "backfill"]
    if job.has_line and not any(state in WAITING or state in BUSY for state in backfills):
        times.append(now)
    unstarted = snapshot.unstarted()
    if job.state in ("active", "done"):
        times += [run.expires_at for run in snapshot.runs if run.state in RELEASED and run.expires_at is not None]
        times += [run.queue_at for run in snapshot.runs if run.state == BLOCKED and run.queue_at > now]
        if snapshot.max_lateness is not None:
            times += [run.due_at + snapshot.max_lateness + 1 for run in unstarted]
    if job.state != "active":
        job.next_run_at = job.owed_since = None
    else:
        times += _watch_occurrences(snapshot, unstarted)
        if not (timeline and snapshot.may_plan):
            times.append(now)
    job.review_at = min((time for time in times if time >= now), default=None)


def _set_review_by(snapshot: JobSnapshot) -> None:
    """A plain success does not wait for its job's review. This says how soon that must follow, to miss nothing."""
    timeline = snapshot.timeline
    runs = [run for run in snapshot.runs if run.state in UNFINISHED]
    waiting = [run.queue_at for run in runs if run.state == BLOCKED or run.state == LINED_UP]
    for run in runs:
        if timeline is None or timeline.delay or snapshot.job.has_line:
            run.review_by = None
        elif run.state in RELEASED or run.state in BUSY:
            following = timeline.after(max(run.scheduled_for, snapshot.job.floor))
            run.review_by = min([NEVER if following is None else following, *waiting])


def _watch_occurrences(snapshot: JobSnapshot, unstarted: list[RunRow]) -> list[int]:
    """Set `next_run_at` and `owed_since`, and return the instants at which they call for another review."""
    job, timeline, now = snapshot.job, snapshot.timeline, snapshot.now
    following = timeline.after(job.floor) if timeline else None
    upcoming = [run.due_at for run in unstarted if run.due_at > now or run.scheduled_for > job.floor]
    if upcoming:
        job.next_run_at = upcoming[0]
    elif timeline:
        runnable = timeline.next_to_run(job.floor)
        while runnable is not None and runnable in (job.notes.get("taken") or ()):
            runnable = timeline.next_to_run(runnable)
        job.next_run_at = None if runnable is None else timeline.due(runnable)
    owed = min((run.queue_at for run in unstarted), default=job.next_run_at)
    notes = job.notes
    job.owed_since = None if owed is None else max(owed, notes.get("resumed_at") or job.origin)
    times = []
    overdue = job.owed_since is not None and now >= job.owed_since + OVERDUE_AFTER
    if overdue and not notes.get("told_overdue"):
        why = "" if snapshot.policy.overlap == "allow" else overlap.why_turn_is_kept(snapshot.runs)
        snapshot.events.append(("job.overdue", f"a run due at {in_utc(owed or now)} has not started{why}"))
    if overdue or notes.get("told_overdue"):
        job.note(told_overdue=overdue or None)
    if job.owed_since is not None and not overdue:
        times.append(job.owed_since + OVERDUE_AFTER)
    # While catching up, the end of each run brings the next review.
    if following is not None and following > now:
        released = any(run.scheduled_for == following and run.state in RELEASED for run in unstarted)
        times.append(following + (GRACE_FOR_RELEASED if released and snapshot.policy.overlap != "allow" else 0))
    elif following is not None and len(unstarted) < planning.CATCH_UP_WINDOW:
        times.append(now)
    return times
