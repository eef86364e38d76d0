"""Which occurrences get a run: the cursor, `misfire`, `max_lateness` and `lookahead`."""

from itertools import islice, takewhile

from tocsin._util.times import micros
from tocsin.model.rows import DAWN, FAILED, FINISHED, MINUTE, SKIPPED, WITHDRAWN, JobRow, RunRow
from tocsin.rules.jobs import run_of
from tocsin.rules.snapshot import JobSnapshot, is_marked, is_on_schedule
from tocsin.rules.timeline import Timeline

MAX_PLANNED = 1000
# With misfire="all", missed occurrences become runs this many at a time, so a long downtime costs no memory.
CATCH_UP_WINDOW = 50
# A downtime gets a record for each blackout in it, and for each stretch between two, up to this many.
MAX_STRETCHES = 100
# What a change of a zone's rules can move an occurrence by.
_ZONE_SHIFTS = range(15 * MINUTE, 121 * MINUTE, 15 * MINUTE)


def advance_cursor(snapshot: JobSnapshot) -> None:
    """Make sure that no occurrence whose run has started, or ended early, is ever planned again."""
    job = snapshot.job
    for run in snapshot.runs:
        if run.kind != "scheduled" or (job.cursor_at is not None and run.scheduled_for <= job.cursor_at):
            continue
        if run.started_at is not None and is_on_schedule(run):
            job.cursor_at = run.scheduled_for
        elif run.state in FINISHED:
            job.note(taken=sorted({*(job.notes.get("taken") or ()), run.scheduled_for}))


def plan_due(snapshot: JobSnapshot, timeline: Timeline) -> None:
    """Move the cursor up to now, giving each occurrence that it passes a run or a record."""
    job, first = snapshot.job, timeline.after(snapshot.job.floor)
    if first is not None and has_run_early(job, timeline, first):
        job.cursor_at, first = first, timeline.after(first)
    if first is None or first > snapshot.now:
        return
    latest = timeline.latest(snapshot.now) or first
    if snapshot.policy.misfire != "all":
        record_missed(snapshot, timeline, latest - 1, _skip_reason(snapshot, latest))
    elif snapshot.max_lateness is not None:
        jitter = micros(snapshot.policy.jitter[1]) if snapshot.policy.jitter else 0
        record_missed(snapshot, timeline, snapshot.now - snapshot.max_lateness - jitter - 1, "missed")
    room = CATCH_UP_WINDOW - sum(run.scheduled_for <= job.floor for run in snapshot.unstarted())
    due = list(islice(takewhile(lambda at: at <= latest, timeline.following(job.floor)), max(room, 0)))
    _store(snapshot, timeline, due)
    if due:
        job.cursor_at = due[-1]


def has_run_early(job: JobRow, timeline: Timeline, occurrence: int) -> bool:
    """Whether the cursor stands for this occurrence, at the instant that older zone data gave it."""
    cursor = job.cursor_at
    if occurrence - job.floor not in _ZONE_SHIFTS:
        return False
    # A cursor from about when the schedule was set may be an earlier schedule's.
    if cursor is None or job.since is None or cursor <= job.since + MINUTE or job.is_local or timeline.delay:
        return False
    previous = timeline.before(occurrence)
    return previous is not None and cursor - previous > occurrence - cursor


def keep_due(snapshot: JobSnapshot) -> None:
    """For a schedule that is about to go and cannot be evaluated here: the runs that are due by now stay."""
    advance_cursor(snapshot)
    for run in snapshot.planned():
        if run.scheduled_for <= snapshot.now:
            snapshot.job.cursor_at = run.scheduled_for


def record_missed(snapshot: JobSnapshot, timeline: Timeline, through: int, reason: str) -> None:
    """Record every occurrence from the cursor to `through` as skipped. Those in a blackout were not missed."""
    for _ in range(MAX_STRETCHES if timeline.blackout else 0):
        first = timeline.after(snapshot.job.floor)
        if first is None or first > through or timeline.blackout is None:
            break
        is_open = (end := timeline.blackout.end(first)) is not None
        end = end or timeline.blackout.next_start(first, through) or through + 1
        _record_stretch(snapshot, timeline, min(end - 1, through), "blackout" if is_open else reason)
    _record_stretch(snapshot, timeline, through, reason)


def _record_stretch(snapshot: JobSnapshot, timeline: Timeline, through: int, reason: str) -> None:
    """Let one skipped record stand for every occurrence from the cursor to `through`, without listing them."""
    job = snapshot.job
    if spared := [run.scheduled_for for run in snapshot.planned() if is_marked(run, "spared")]:
        job.cursor_at = max(job.floor, *spared)
    last = timeline.latest(through)
    if last is None or last <= job.floor:
        return
    taken = {at for at in job.notes.get("taken") or () if job.floor < at <= last}
    lost = [run for run in snapshot.planned() if run.scheduled_for <= last]
    for run in lost:
        run.state = WITHDRAWN
    first = next((at for at in timeline.following(job.floor) if at not in taken), None)
    if first is not None and first <= last:
        if lost and lost[0].scheduled_for == first:
            record = lost[0]
        else:
            snapshot.runs.append(record := run_of(job, snapshot.policy, "scheduled", first, timeline.due(first)))
        skip(record, reason, snapshot.now, max(1, timeline.count(job.floor, last) - len(taken)))
        record.note(until=last)
    job.cursor_at = last


def drop_late(snapshot: JobSnapshot) -> None:
    """Apply the lateness and overlap rules to the runs that have come due and not started."""
    job, policy, now = snapshot.job, snapshot.policy, snapshot.now
    newest = DAWN if policy.misfire == "all" or job.cursor_at is None else job.cursor_at  # it replaces older ones
    unstarted = snapshot.unstarted()
    for run in snapshot.runs:
        if run.scheduled_for < newest and snapshot.is_replaceable_retry(run):
            # An occurrence that was started or skipped while this run was still going takes nothing from it.
            expired = run.expires_at is not None and run.expires_at <= now
            if expired or any(other.scheduled_for == newest for other in unstarted):
                run.end(FAILED, run.reason, now)
    for run in unstarted:
        if run.due_at > now:
            continue
        if policy.overlap == "skip" and any(other.kind == "scheduled" for other in _overlapping(snapshot, run.due_at)):
            skip(run, "overlap", now)
        elif run.scheduled_for < newest and not is_marked(run, "spared"):
            skip(run, _skip_reason(snapshot, newest), now)
        elif snapshot.max_lateness is not None and now > run.due_at + snapshot.max_lateness:
            skip(run, "missed", now)
    # The newest takes the place in the queue of those it replaced, so that a backlog never starves the job.
    replaced = [run.queue_at for run in snapshot.runs if run.state == SKIPPED and run.missed]
    for run in unstarted if replaced else ():
        if run.scheduled_for == newest and run.due_at <= now:
            run.queue_at = min(run.queue_at, *replaced)


def plan_ahead(snapshot: JobSnapshot, timeline: Timeline) -> None:
    """Store the next occurrence, and with `lookahead` all up to then."""
    job, lookahead = snapshot.job, snapshot.policy.lookahead
    floor, taken = job.floor, set(job.notes.get("taken") or ())
    if taken:
        job.note(taken=sorted(at for at in taken if at > floor) or None)
    ahead_to = snapshot.now + micros(lookahead) if lookahead else None
    wanted: list[int] = []
    for occurrence in timeline.following(floor, to_run=True):
        if wanted and (ahead_to is None or occurrence > ahead_to or len(wanted) == MAX_PLANNED):
            break
        if occurrence not in taken:
            wanted.append(occurrence)
            if ahead_to is None:
                break
    withdraw(snapshot, keep=wanted)
    _store(snapshot, timeline, wanted)


def withdraw(snapshot: JobSnapshot, keep: list[int] | None = None) -> None:
    kept = set(keep or ())
    for run in snapshot.planned():
        if run.scheduled_for not in kept:
            run.state = WITHDRAWN


def note_previous(snapshot: JobSnapshot, timeline: Timeline) -> None:
    """Tell a new run that is no occurrence which one came before it."""
    for run in snapshot.runs:
        if run.id == 0 and run.kind in ("manual", "startup"):
            run.note(previous=_previous(snapshot, timeline, run.scheduled_for))


def skip(run: RunRow, reason: str, now: int, occurrences: int = 1) -> None:
    run.end(SKIPPED, reason, now)
    run.missed = occurrences


def _store(snapshot: JobSnapshot, timeline: Timeline, occurrences: list[int]) -> None:
    job = snapshot.job
    known = {run.scheduled_for for run in snapshot.planned()}.union(job.notes.get("taken") or ())
    for occurrence in occurrences:
        if occurrence not in known:
            previous = _previous(snapshot, timeline, occurrence)
            snapshot.runs.append(
                run_of(job, snapshot.policy, "scheduled", occurrence, timeline.due(occurrence), previous)
            )
            if timeline.blackout and timeline.blackout.end(occurrence) is not None:
                skip(snapshot.runs[-1], "blackout", snapshot.now)


def _previous(snapshot: JobSnapshot, timeline: Timeline, instant: int) -> int | None:
    return snapshot.job.cursor_at if timeline.delay else timeline.before(instant)


def _overlapping(snapshot: JobSnapshot, at: int) -> list[RunRow]:
    """The runs that were under way at `at`, but for a retry that was given up for a newer occurrence."""
    return [
        run
        for run in snapshot.under_way(at)
        if not snapshot.is_replaceable_retry(run) and not (run.state == FAILED and is_marked(run, "retrying"))
    ]


def _skip_reason(snapshot: JobSnapshot, newer: int) -> str:
    return "overlap" if snapshot.policy.overlap != "allow" and _overlapping(snapshot, newer) else "missed"
