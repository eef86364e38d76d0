"""Storing and reading steps. Every write is fenced by the claim's token (G5)."""

from collections.abc import Sequence

from tocsin.errors import ClaimLost
from tocsin.model.rows import RECEIVING, SECOND, RunRow
from tocsin.model.steps import Step, StepRow, step_record
from tocsin.ops import queries
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.waits import wake
from tocsin.store import groups, messages, steps
from tocsin.store.session import Session

TELL_PLANNER_WITHIN = 10 * SECOND  # its polls find a later timeout in time


def listing(db: Session, run_id: int) -> list[Step]:
    run = queries.run(db, run_id)
    return [step_record(row, run) for row in steps.of_run(db, run_id)] if run.steps else []


def to_replay(db: Session, run: RunRow) -> list[StepRow]:
    """Those since its last `Continue` or `Await`."""
    return steps.of_run(db, run.id, run.notes.get("earlier_steps") or 0)


def store_many(db: Session, writes: Sequence[tuple[RunRow, StepRow]]) -> list[bool]:
    """Says which were stored. It leaves out those whose run is locked, cancelled or no longer ours."""
    claims = steps.lock_claims(db, {run.id for run, _ in writes}, skip_locked=True)
    are_ours = [claims.get(run.id) == (run.token, 0) for run, _ in writes]
    steps.put(db, [step for (_, step), is_ours in zip(writes, are_ours, strict=True) if is_ours])
    return are_ours


def store(db: Session, run: RunRow, step: StepRow) -> bool:
    """Says whether someone asked to cancel the run."""
    is_cancelled = lock_claim(db, run)
    steps.put(db, [step])
    return is_cancelled


def as_stored(db: Session, run: RunRow, position: int) -> StepRow | None:
    """The lock waits for a commit of ours whose reply was lost."""
    lock_claim(db, run)
    return steps.get(db, run.id, position)


def lost_claim(run: RunRow) -> ClaimLost:
    return ClaimLost(f"run {run.id} is no longer ours: it was recovered by another instance, or has ended")


def lock_claim(db: Session, run: RunRow) -> bool:
    token, cancelling = steps.lock_claims(db, [run.id], skip_locked=False).get(run.id, (None, 0))
    if token != run.token:
        raise lost_claim(run)
    return bool(cancelling)


def after_suspending(work: UnitOfWork, run: RunRow, waits: Sequence[StepRow]) -> None:
    """Nothing wakes a run while it is running, so it goes on at once if what it waits for has come meanwhile."""
    db, topics = work.db, [(step.topic, step.wake_at) for step in waits if step.topic]
    has_message = any(messages.has_free(db, topic, sent_by) for topic, sent_by in topics)
    gathers = any(step.kind == "gather" for step in waits)
    if has_message or (gathers and not groups.has_unfinished_members(db, run.id, run.id)):
        wake(run, work.due_by)
    elif run.state == RECEIVING and run.queue_at < work.now + TELL_PLANNER_WITHIN:
        work.topics.add("plan")
