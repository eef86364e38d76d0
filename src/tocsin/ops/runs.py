"""What callers do with single runs: run now, cancel and provide; and what ends a wait that is too long."""

from collections.abc import Callable, Mapping
from typing import Any

from tocsin._util.schemas import holds_secret, mismatch
from tocsin._util.secrets import masked
from tocsin.errors import BadInput, Conflict
from tocsin.model.conversions import question_of
from tocsin.model.rows import AWAITING, CANCELLED, FAILED, RUNNING, SKIPPED, SUCCEEDED, RunRow, loads
from tocsin.ops import holds, queries
from tocsin.ops.enqueue import check_published
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.rules.jobs import check_can_run, run_of
from tocsin.rules.overlap import block_until_review
from tocsin.store import queue

KEPT_ANSWERS = 20


def run_now(
    work: UnitOfWork, name: str, args: Mapping[str, Any], check_args: Callable[[str, str], None], actor: str | None
) -> RunRow:
    """`check_args` is by the task's own code, where this program has it."""
    job = work.job(name)
    check_can_run(job, "run")
    run = run_of(job, work.policy(job.task, job.policy), "manual", work.now, work.now)
    if args:
        require_finished(work, "running a job with other arguments")
        run.args = work.options.sizes.json(loads(job.args, {}) | args, f"the arguments of job {name!r}")
        run.note(own_args=[*args])
        check_args(job.task, run.args)
        check_published(work, job.task, [run.args])
    work.add_audit(actor, "run_now", job, ", ".join(f"args.{name}" for name in args) or None)
    return work.add_run(run)


def cancel(work: UnitOfWork, run_id: int, actor: str | None) -> RunRow:
    work.lock_runs([queries.run(work.db, run_id)])
    run = work.runs.get(run_id)
    if run is None or run.state == SUCCEEDED:
        ended = run or queries.moved_run(work.db, run_id)
        if ended.state == CANCELLED:
            return ended
        raise Conflict(f"run {run_id} has already finished ({ended.state}), so it cannot be cancelled")
    stop(work, run)
    work.add_audit(actor, "cancel", run)
    return run


def stop(work: UnitOfWork, run: RunRow) -> None:
    """A running run is asked to stop, and keeps its claim until it has."""
    if run.state == RUNNING:
        run.cancelling = 1
    else:
        run.end(CANCELLED, None, work.now)


def provide(
    work: UnitOfWork, run_id: int, values: Mapping[str, Any], question: str | None, actor: str | None
) -> RunRow:
    work.lock_runs([queries.run(work.db, run_id)])
    run = work.runs.get(run_id)
    if run is None or run.state != AWAITING:
        answered = (run or queries.moved_run(work.db, run_id)).notes.get("input") is not None
        raise Conflict(f"run {run_id} is not awaiting input" + (": it has been provided already" if answered else ""))
    if question is not None and question != question_of(run):
        raise Conflict(f"run {run_id} has moved on to another question, so this answer was not taken: look again")
    if run.expires_at is not None and run.expires_at <= work.now:
        raise Conflict(f"run {run_id} is not awaiting input any more: its time ran out")
    schema = run.notes.get("fields") or {}
    if problem := mismatch(values, schema):
        raise BadInput(f"bad input for run {run_id}: {problem}")
    answer = [work.now, actor, masked(dict(values), schema) if holds_secret(schema) else dict(values)]
    run.note(input=dict(values), fields=None, answers=[*(run.notes.get("answers") or ()), answer][-KEPT_ANSWERS:])
    run.wait_until(work.now, work.now)
    block_until_review(run)
    work.add_audit(actor, "provide", run, ", ".join(values))
    return run


def time_out_waits(work: UnitOfWork, limit: int) -> int:
    holds.resume_due(work)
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
            _time_out(work, run)
            ended += 1
    return ended


def _time_out(work: UnitOfWork, run: RunRow) -> None:
    if run.state != AWAITING:
        run.end(SKIPPED, "expired", work.now)
    elif (checkpoint := run.notes.get("on_timeout")) is None:
        run.end(FAILED, "input_timeout", work.now)
    else:
        run.checkpoint = checkpoint
        run.note(fields=None, on_timeout=None)
        run.wait_until(work.due_by, work.now)
        block_until_review(run)
