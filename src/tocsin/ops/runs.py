"""What callers do with single runs: run now, cancel and provide; and what ends a wait that is too long."""

from collections.abc import Mapping
from typing import Any

from tocsin._util.schemas import mismatch
from tocsin.errors import BadInput, Conflict
from tocsin.model.rows import AWAITING, CANCELLED, FAILED, RUNNING, SKIPPED, SUCCEEDED, RunRow
from tocsin.ops import queries
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.jobs import check_can_run, run_of
from tocsin.rules.overlap import block_until_review
from tocsin.store import queue


def run_now(work: UnitOfWork, name: str, actor: str | None) -> RunRow:
    job = work.job(name)
    check_can_run(job, "run")
    work.add_audit(actor, "run_now", job)
    return work.add_run(run_of(job, work.policy(job.task, job.policy), "manual", work.now, work.now))


def cancel(work: UnitOfWork, run_id: int, actor: str | None) -> RunRow:
    """A running run is asked to stop, and keeps its claim until it has."""
    work.lock_runs([queries.run(work.db, run_id)])
    run = work.runs.get(run_id)
    if run is None or run.state == SUCCEEDED:
        ended = run or queries.run(work.db, run_id)
        if ended.state == CANCELLED:
            return ended
        raise Conflict(f"run {run_id} has already finished ({ended.state}), so it cannot be cancelled")
    if run.state == RUNNING:
        run.cancelling = 1
    else:
        run.end(CANCELLED, None, work.now)
    work.add_audit(actor, "cancel", run)
    return run


def provide(work: UnitOfWork, run_id: int, values: Mapping[str, Any], actor: str | None) -> RunRow:
    work.lock_runs([queries.run(work.db, run_id)])
    run = work.runs.get(run_id)
    if run is None or run.state != AWAITING:
        answered = (run or queries.run(work.db, run_id)).notes.get("input") is not None
        raise Conflict(f"run {run_id} is not awaiting input" + (": it has been provided already" if answered else ""))
    if run.expires_at is not None and run.expires_at <= work.now:
        raise Conflict(f"run {run_id} is not awaiting input any more: its time ran out")
    if problem := mismatch(values, run.notes.get("fields") or {}):
        raise BadInput(f"bad input for run {run_id}: {problem}")
    run.note(input=dict(values), fields=None)
    run.wait_until(work.now, work.now)
    block_until_review(run)
    work.add_audit(actor, "provide", run, ", ".join(values))
    return run


def time_out_waits(work: UnitOfWork, limit: int) -> int:
    late = queue.timed_out(work.db, work.due_by, limit)
    busy = work.lock_free_jobs(run.job for run in late if run.job)
    ids = {run.id for run in late if run.job not in busy}
    work.track(queue.lock(work.db, ids - work.runs.keys(), skip_locked=True))
    ended = 0
    for run in [work.runs[id] for id in ids if id in work.runs]:
        if (
            run.expires_at is not None
            and run.expires_at <= work.due_by
            and (run.state == AWAITING or run.started_at is None)
        ):
            run.end(*((FAILED, "input_timeout") if run.state == AWAITING else (SKIPPED, "expired")), work.now)
            ended += 1
    return ended
