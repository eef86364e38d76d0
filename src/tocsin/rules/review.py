"""The one place where a job and its runs are brought up to date. It runs, under the job's lock, after every change."""

from tocsin.rows import (
    AWAITING,
    BLOCKED,
    CLEARED,
    FINISHED,
    MINUTE,
    RUNNING,
    SECOND,
    UNFINISHED,
    WAITING,
    RunRow,
)
from tocsin.rules import jobs, planning, turns
from tocsin.rules.board import Board
from tocsin.rules.timeline import end_of, in_utc

OVERDUE_AFTER = 5 * MINUTE
# A run that holds the turn starts without the planner, and a short one ends before this, which saves a review.
GRACE_FOR_CLEARED = 2 * SECOND
# Finishing a needed run calls for a review at once; this covers one that finished at the very same moment.
NEEDS_POLL = 2 * SECOND


def review(board: Board, *, closing: bool = False) -> None:
    """With `closing`, the schedule is about to go: what has come due gets a run or a record, and no more is planned."""
    job, timeline = board.job, board.timeline
    plans = timeline if board.may_plan or closing else None
    jobs.settle_state(job, board.policy)
    planning.note_progress(board)
    _restart_delay(board)
    if timeline:
        planning.note_previous(board, timeline)
    if job.state == "active":
        if board.policy.needs:
            turns.spare_dependant(board)
        if plans:
            planning.come_due(board, plans)
    if closing and timeline and job.state in ("active", "paused", "disabled"):
        planning.write_off(board, timeline, board.now, "missed")
    if job.state in ("active", "done"):
        planning.drop_late(board)
    _expire(board)
    turns.advance_line(board)
    unready = turns.check_needs(board) if board.policy.needs else []
    _count_ended(board)
    if closing or job.state != "active" or (timeline and timeline.delay and _others(board)):
        planning.withdraw(board)
    elif plans:
        _restart_delay(board)
        planning.plan_ahead(board, plans)
    if not closing:
        _finish_if_exhausted(board)
    if board.policy.needs:
        unready += [run for run in board.planned() if run.id == 0]
    else:
        job.awaits = None
    turns.give_turns(board, unready)
    _set_times(board)


def _others(board: Board) -> list[RunRow]:
    """The runs that a fixed delay waits for: all but the one that it planned."""
    planned = set(map(id, board.planned()))
    busy = (run for run in board.runs if run.state in FINISHED or (run.state in UNFINISHED and run.state != AWAITING))
    return [run for run in busy if id(run) not in planned]


def _restart_delay(board: Board) -> None:
    if board.timeline and board.timeline.delay:
        board.timeline.restart(None if _others(board) else board.job.floor)


def _expire(board: Board) -> None:
    job, timeline, end = board.job, board.timeline, end_of(board.job, board.policy)
    if end is None or board.now <= end or job.state in jobs.ENDED:
        return
    if job.state == "active":
        if timeline is None or timeline.after(job.floor) is not None:
            return  # occurrences from before the end are still to be planned
    else:
        if timeline and job.state != "pending_approval":
            planning.write_off(board, timeline, end, "missed")
        planning.withdraw(board)
        for run in board.unstarted():
            planning.skip(run, "missed", board.now)
    jobs.end(job, "done", "expired", board.now)
    board.events.append(("job.expired", f"its time ended at {in_utc(end)}"))


def _count_ended(board: Board) -> None:
    job, pause_after = board.job, board.policy.pause_after
    ended = [run for run in board.runs if run.state in FINISHED]
    if not ended:
        return
    planning.note_progress(board)
    jobs.tally(job, ended)
    if board.timeline and board.timeline.delay:
        job.since = max(job.floor, *(max(run.finished_at or 0, run.scheduled_for) for run in ended))
        planning.withdraw(board)
    # Dropping them makes sure that a second review in the same transaction does not count them again.
    board.counted += ended
    board.runs[:] = [run for run in board.runs if run.state not in FINISHED]
    if pause_after is not None and job.failures_in_a_row >= pause_after and job.state not in jobs.ENDED:
        why = "a run failed" if job.failures_in_a_row == 1 else f"{job.failures_in_a_row} runs failed in a row"
        if jobs.hold(job, jobs.AUTOMATIC, why):
            jobs.settle_state(job, board.policy)
            board.events.append(("job.paused", why))


def _finish_if_exhausted(board: Board) -> None:
    job, timeline = board.job, board.timeline
    if job.state != "active" or timeline is None or timeline.delay or timeline.is_at_start:
        return
    if any(run.kind == "scheduled" and run.state in UNFINISHED for run in board.runs):
        return
    taken, expires = set(job.notes.get("taken") or ()), end_of(job, board.policy) is not None
    if (timeline.is_one_shot or not expires) and all(at in taken for at in timeline.following(job.floor)):
        jobs.end(job, "done", None, board.now)


def _set_times(board: Board) -> None:
    job, timeline, now = board.job, board.timeline, board.now
    end = end_of(job, board.policy)
    times = [] if end is None or job.state in jobs.ENDED else [end + 1]
    if job.awaits:
        times.append(now + NEEDS_POLL)
    backfills = [run.state for run in board.runs if run.kind == "backfill"]
    if job.has_line and not any(state in WAITING or state == RUNNING for state in backfills):
        times.append(now)
    unstarted = board.unstarted()
    if job.state in ("active", "done"):
        times += [run.expires_at for run in board.runs if run.state in CLEARED and run.expires_at is not None]
        times += [run.queue_at for run in board.runs if run.state == BLOCKED and run.queue_at > now]
        if board.max_lateness is not None:
            times += [run.due_at + board.max_lateness + 1 for run in unstarted]
    if job.state != "active":
        job.next_run_at = job.owed_since = None
    else:
        times += _watch_occurrences(board, unstarted)
        if not (timeline and board.may_plan):
            times.append(now)
    job.review_at = min((time for time in times if time >= now), default=None)


def _watch_occurrences(board: Board, unstarted: list[RunRow]) -> list[int]:
    """Set when the job is next due and since when it is owed a start, and return when that needs another look."""
    job, timeline, now = board.job, board.timeline, board.now
    following = timeline.after(job.floor) if timeline else None
    upcoming = [run.due_at for run in unstarted if run.due_at > now or run.scheduled_for > job.floor]
    if upcoming:
        job.next_run_at = upcoming[0]
    elif timeline:
        job.next_run_at = None if following is None else timeline.due(following)
    owed = min((run.queue_at for run in unstarted), default=job.next_run_at)
    notes = job.notes
    job.owed_since = None if owed is None else max(owed, notes.get("resumed_at") or job.origin)
    times = []
    overdue = job.owed_since is not None and now >= job.owed_since + OVERDUE_AFTER
    if overdue and not notes.get("told_overdue"):
        board.events.append(("job.overdue", f"a run due at {in_utc(owed or now)} has not started"))
    if overdue or notes.get("told_overdue"):
        job.note(told_overdue=overdue or None)
    if job.owed_since is not None and not overdue:
        times.append(job.owed_since + OVERDUE_AFTER)
    # While catching up, the end of each run brings the next review.
    if following is not None and following > now:
        cleared = any(run.scheduled_for == following and run.state in CLEARED for run in unstarted)
        times.append(following + (GRACE_FOR_CLEARED if cleared and board.policy.overlap != "allow" else 0))
    elif following is not None and len(unstarted) < planning.CATCH_UP_WINDOW:
        times.append(now)
    return times
