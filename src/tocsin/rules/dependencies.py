"""`needs`: what becomes of a run, given how the runs that it depends on stand. `ops.needs` finds that out."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tocsin.model.rows import SKIPPED, WAITING, RunRow
from tocsin.rules.overlap import is_held
from tocsin.rules.snapshot import JobSnapshot


class Need(NamedTuple):
    """Why a run cannot start yet, or at all, because of a job that it needs."""

    status: Literal["pending", "running", "unmet"]
    job: str
    run_id: int | None = None
    is_blackout: bool = False  # it is unmet on purpose


def oldest_due(snapshot: JobSnapshot) -> list[RunRow]:
    """The one run, if any, that `protect_if_need_is_running` applies to."""
    if not snapshot.policy.needs or snapshot.job.state != "active":
        return []
    return [run for run in snapshot.unstarted()[:1] if run.due_at <= snapshot.now]


def protect_if_need_is_running(run: RunRow, need: Need | None) -> None:
    """A run that waits for a running dependency is not replaced by a newer occurrence."""
    if need and need.status == "running":
        run.note(spared=True)


def due_runs(snapshot: JobSnapshot) -> list[RunRow]:
    """The runs that nothing but their needs keeps from starting."""
    return [run for run in _dependants(snapshot) if run.queue_at <= snapshot.now and not is_held(snapshot, run)]


def apply(snapshot: JobSnapshot, needs: Sequence[tuple[RunRow, Need | None]]) -> list[RunRow]:
    """Skip the due runs whose dependency did not succeed, and return all runs that cannot start yet."""
    snapshot.job.awaits = None
    for run, need in needs:
        if need and need.status == "unmet":
            run.end(SKIPPED, "dependency", snapshot.now)
            run.parent = need.run_id  # so that retrying the needed run finds this one
            run.note(blackout=need.is_blackout or None)
        elif need:
            snapshot.job.awaits = snapshot.job.awaits or need.job
    met = {id(run) for run, need in needs if need is None}
    return [run for run in _dependants(snapshot) if id(run) not in met]


def _dependants(snapshot: JobSnapshot) -> list[RunRow]:
    runs = snapshot.runs if snapshot.policy.needs else ()
    return [
        run for run in runs if run.kind in ("scheduled", "backfill") and run.state in WAITING and run.started_at is None
    ]
