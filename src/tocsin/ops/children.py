"""The child runs of `current().gather`. They are a group whose source and gathering run are both their parent."""

from collections.abc import Sequence
from dataclasses import replace

from tocsin._util.sizes import one_line
from tocsin.model.rows import CANCELLED, FAILED, FINISHED, SUCCEEDED, RunRow, dumps
from tocsin.model.steps import WAITS, ChildCall, StepRow
from tocsin.ops import pipes, queries, runs
from tocsin.ops.steps import as_stored
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.waits import wake
from tocsin.store import groups, queue, steps


def gather(work: UnitOfWork, parent: RunRow, wanted: StepRow, calls: Sequence[ChildCall], raises: bool) -> StepRow:
    """For a running run: store the children with their step, or if they have all finished, their results."""
    stored = as_stored(work.db, parent, wanted.position)
    step = replace(stored or wanted)
    if stored is None:
        children = [_child(work, parent, call) for call in calls]
        queue.add(work.db, children)
        step.children = dumps([[child.id, None] for child in children])
        work.topics.add("work")
    if step.state == WAITS and (stored is not None or not calls):
        step = _collected(work, replace(step, last_begun=wanted.last_begun), raises) or step
    if step != stored:
        steps.put(work.db, [step])
    return step


def _child(work: UnitOfWork, parent: RunRow, call: ChildCall) -> RunRow:
    child = pipes.successor(work, parent, call.task, call.args)
    child.kind, child.gather = "enqueued", parent.id
    child.note(positional=call.positional)
    return child


def _collected(work: UnitOfWork, step: StepRow, raises: bool) -> StepRow | None:
    ids = step.child_ids
    found = {run.id: run for run in queries.many_runs(work.db, ids)}
    if any(run.state not in FINISHED for run in found.values()):
        return None
    reasons = [_why_not(run_id, found.get(run_id)) for run_id in ids]
    results = ((None if why else found[run_id].result) or "null" for run_id, why in zip(ids, reasons, strict=True))
    step.children, step.result = dumps([*zip(ids, reasons, strict=True)]), f"[{','.join(results)}]"
    step.reason = next(filter(None, reasons), None) if raises else None
    if excess := groups.excess(work.db, step.result):
        step.reason, step.result = f"the results that it gathers take {excess}", None
    step.end(FAILED if step.reason else SUCCEEDED, work.now)
    return step


def _why_not(run_id: int, child: RunRow | None) -> str | None:
    if child is None:
        return f"run {run_id} was pruned"
    blame = pipes.blame(run_id, child.task, child.state)
    return None if child.state == SUCCEEDED else one_line(f"{blame}: {child.reason}" if child.reason else blame)


def follow(work: UnitOfWork, ended: Sequence[RunRow]) -> None:
    """Cancel the children of cancelled runs, and wake the runs whose last child has ended."""
    for run in ended:
        if run.steps and run.state == CANCELLED:
            cancel(work, groups.unfinished_members(work.db, run.id, run.id))
    for parent in sorted({run.gather for run in ended if run.gather and run.gather == run.parent}):
        # Under the parent's lock, whoever finds no child left is last. A running parent looks as it is suspended.
        work.track(queue.lock(work.db, [parent]))
        if parent in work.runs and not groups.has_unfinished_members(work.db, parent, parent):
            wake(work.runs[parent], work.due_by)


def cancel(work: UnitOfWork, ids: Sequence[int]) -> None:
    work.track(queue.lock(work.db, ids))
    for child in (work.runs[run_id] for run_id in ids if run_id in work.runs):
        if child.state not in FINISHED:
            runs.stop(work, child)
