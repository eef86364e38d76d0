"""Which of a job's runs may start (G4). Those are released: timed or ready. The others are blocked."""

from collections.abc import Iterable

from tocsin.model.overrides import first_end
from tocsin.model.rows import BLOCKED, BUSY, GATHERING, LINED_UP, NEVER, READY, RELEASED, TIMED, WAITING, RunRow
from tocsin.rules.snapshot import JobSnapshot, is_marked, is_on_schedule

PARALLEL_BACKFILLS = 100
_HELD = ("paused", "disabled", "pending_approval", "retired")


def block_until_review(run: RunRow) -> None:
    """A job's run that comes back from outside may not start before a review has released it."""
    if run.job is not None:
        run.state = BLOCKED


def release_backfills(snapshot: JobSnapshot) -> None:
    """Let the next backfill wait to start. It queues from now, so that it alternates with new occurrences."""
    room = PARALLEL_BACKFILLS if snapshot.policy.overlap == "allow" else 1
    room -= sum(run.kind == "backfill" and (run.state in WAITING or run.state in BUSY) for run in snapshot.runs)
    line = [run for run in snapshot.runs if run.state == LINED_UP]
    snapshot.job.has_line |= bool(line)
    for run in line[: max(room, 0)]:
        run.state, run.queue_at = BLOCKED, snapshot.now


def release_runs(snapshot: JobSnapshot, unready: list[RunRow]) -> None:
    waiting = [run for run in snapshot.runs if run.state in WAITING]
    barred = set(map(id, unready))
    chosen = [run for run in waiting if id(run) not in barred and not is_held(snapshot, run)]
    if snapshot.policy.overlap != "allow":
        busy = any(run.state in BUSY for run in snapshot.runs)
        chosen = [_next_to_start(chosen)] if chosen and not busy else []
    released = set(map(id, chosen))
    for run in waiting:
        if id(run) not in released:
            run.state, run.expires_at = BLOCKED, None
            continue
        if run.state == BLOCKED or run.state == TIMED:
            run.state = READY if run.queue_at <= snapshot.now else TIMED
        run.expires_at = _deadline(snapshot, run)
        if (approved_to := snapshot.job.expires_at) is not None and is_on_schedule(run):
            run.expires_at = min(approved_to + 1, run.expires_at or NEVER)


def why_turn_is_kept(runs: Iterable[RunRow]) -> str:
    """To follow the news that a job is overdue: which of its runs keeps the turn while it waits for a step."""
    for run in runs:
        if run.state in (TIMED, GATHERING) and run.notes.get("waits"):
            return f': run {run.id} keeps its turn and {run.reason}. With overlap="allow", the next would start'
    return ""


def is_held(snapshot: JobSnapshot, run: RunRow) -> bool:
    end = first_end(snapshot.job)  # an occurrence from then on is not the override's to run
    is_barred = snapshot.job.state in _HELD or (end is not None and run.scheduled_for >= end)
    return is_barred and run.started_at is None and is_on_schedule(run)


def _next_to_start(runs: list[RunRow]) -> RunRow:
    """Between attempts, a run with progress goes before all others, and a started occurrence before later ones."""
    begun = [run for run in runs if run.started_at is not None]
    if keepers := [run for run in begun if run.has_progress and run.state in RELEASED]:
        runs = keepers
    elif any(map(is_on_schedule, begun)):
        runs = [run for run in runs if run.started_at is not None or not is_on_schedule(run)]
    return min(runs, key=lambda run: (run.queue_at, run.scheduled_for))


def _deadline(snapshot: JobSnapshot, run: RunRow) -> int | None:
    """When the run becomes too late. Claims check it, so the rules hold however late the next review comes."""
    unstarted = run.started_at is None and is_on_schedule(run)
    if not unstarted and not snapshot.is_replaceable_retry(run):
        return None
    if snapshot.timeline is None:
        return run.expires_at
    deadlines = []
    if unstarted and snapshot.max_lateness is not None:
        deadlines.append(run.due_at + snapshot.max_lateness + 1)
    replaceable = snapshot.policy.misfire != "all" and snapshot.job.state == "active" and not is_marked(run, "spared")
    if replaceable and (newer := snapshot.timeline.after(max(run.scheduled_for, snapshot.job.floor))) is not None:
        deadlines.append(newer)
    return min(deadlines, default=None)
