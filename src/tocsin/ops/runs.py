"""What callers do with runs: enqueue, run now, cancel and provide."""

from collections.abc import Mapping, Sequence
from typing import Any

from tocsin._util.schemas import mismatch
from tocsin.errors import BadArguments, BadInput, Conflict
from tocsin.model.rows import AWAITING, CANCELLED, FAILED, RUNNING, RunRow, loads, new_run
from tocsin.ops import queries
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.jobs import check_can_run, run_of
from tocsin.rules.overlap import block_until_review
from tocsin.store import queue


def check_published(work: UnitOfWork, task: str, args: Sequence[str]) -> None:
    """Hold arguments against the schema that another program published for its task, if one has."""
    if published := work.task(task):
        schema, secret = loads(published.args_schema, {}), work.policy(task, None).keep_args == "never"
        for text in args:
            if problem := mismatch(loads(text), schema, hide_values=secret):
                raise BadArguments(f"bad arguments for {task!r}: {problem}")


def enqueue(
    work: UnitOfWork,
    task: str,
    args: Sequence[str],
    *,
    at: int | None,
    delay: int,
    priority: int | None,
    key: str | None,
    notes: str | None,
) -> list[RunRow]:
    if key is not None and (holder := queue.with_key(work.db, key)):
        return [holder]
    priority = work.policy(task, None).priority if priority is None else priority
    due = work.now + delay if at is None else at
    added = [new_run(task, "enqueued", text, priority, due, work.now) for text in args]
    for run in added:
        run.dedupe_key, run.notes_json = key, notes
    queue.add(work.db, added)
    work.topics.add("work")
    return added


def run_now(work: UnitOfWork, name: str, actor: str | None) -> RunRow:
    job = work.job(name)
    check_can_run(job, "run")
    work.add_audit(actor, "run_now", job)
    return work.add_run(run_of(job, work.policy(job.task, job.policy), "manual", work.now, work.now))


def cancel(work: UnitOfWork, run_id: int, actor: str | None) -> RunRow:
    """A running run is asked to stop, and keeps its claim until it has."""
    work.lock_runs([queries.run(work.db, run_id)])
    run = work.runs.get(run_id)
    if run is None:
        ended = queries.run(work.db, run_id)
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
    busy = work.lock_free_jobs(late)
    work.lock_runs(late := [run for run in late if run.job not in busy])
    for run in [work.runs[run.id] for run in late if run.id in work.runs]:
        if run.state == AWAITING and run.expires_at is not None and run.expires_at <= work.due_by:
            run.end(FAILED, "input_timeout", work.now)
    return len(late)
