"""What `retry` does to the steps of a run."""

from typing import NamedTuple

from tocsin.errors import BadInput, Conflict, short_repr, unknown
from tocsin.model.rows import FAILED, RunRow, dumps
from tocsin.model.steps import WAITS, StepRow
from tocsin.ops import children
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import steps
from tocsin.store.snapshots import as_committed


class Rewind(NamedTuple):
    discarded: list[StepRow]
    gathers: list[StepRow]  # they wait again, and their children that did not succeed are retried
    from_position: int | None = None


def plan(work: UnitOfWork, run: RunRow, from_step: str | int | None) -> Rewind:
    """It changes nothing, so it may refuse."""
    every = as_committed(work.db, lambda db: steps.of_run(db, run.id)) if run.steps else []
    earlier = run.notes.get("earlier_steps") or 0
    current = [step for step in every if step.position > earlier]
    waiting = [step for step in current if step.kind == "gather" and step.state == WAITS]
    if from_step is not None:
        start = _find(run, every, current, from_step).position
        discarded = [step for step in current if step.position >= start]
        return Rewind(discarded, [step for step in waiting if step.position < start], start)
    again = []
    for step in (step for step in current if step.state == FAILED):
        later = next((other for other in current if other.position > (step.last_begun or step.position)), None)
        if later is None:
            again.append(step)
        elif step.position == run.notes.get("failed_step"):
            raise Conflict(
                f"run {run.id} cannot go on from its failed step {step.label}, since {later.label} has run after it "
                "and may have undone earlier steps: choose the step to start again from (from_step, or --from-step)"
            )
    gathers = [step for step in again if step.kind == "gather"]
    return Rewind([step for step in again if step.kind != "gather"], waiting + gathers)


def _find(run: RunRow, every: list[StepRow], current: list[StepRow], wanted: str | int) -> StepRow:
    found = [step for step in current if str(wanted) in (step.name, str(step.position))]
    if len(found) > 1:
        positions = ", ".join(str(step.position) for step in found[:20]) + ", …" * (len(found) > 20)
        raise BadInput(f"run {run.id} has several steps named {short_repr(wanted)}: give a position ({positions})")
    if found:
        return found[0]
    if any(str(wanted) in (step.name, str(step.position)) for step in every):
        raise Conflict(f"run {run.id} has left step {short_repr(wanted)} behind, with a Continue, Await or transition")
    if str(wanted).isdigit():
        raise BadInput(f"run {run.id} has no step at position {wanted}")
    raise BadInput(f"run {run.id} has an {unknown('step', wanted, {step.name for step in current})}")


def apply(work: UnitOfWork, run: RunRow, rewind: Rewind) -> None:
    steps.discard(work.db, run.id, [step.position for step in rewind.discarded])
    children.cancel(work, [run_id for step in rewind.discarded for run_id in step.child_ids])
    for step in rewind.gathers:
        step.state, step.children = WAITS, dumps([[run_id, None] for run_id in step.child_ids])
        step.finished_at = step.result = step.reason = None
    steps.rewrite(work.db, rewind.gathers)
    if rewind.from_position is not None:
        run.steps = rewind.from_position - 1 or None
        run.note(rewinds=[*(run.notes.get("rewinds") or ()), rewind.from_position])
