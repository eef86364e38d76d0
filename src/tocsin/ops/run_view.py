"""What a run's page shows beyond the run's record."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tocsin.model.conversions import run_record
from tocsin.model.pauses import RESTORED, holds_on
from tocsin.model.records import Run
from tocsin.model.rows import AWAITING, BLOCKED, FOLLOWING, GATHERING, LINED_UP, PENDING, READY, THROTTLED, RunRow
from tocsin.model.steps import Step, step_record
from tocsin.ops import capacity, queries
from tocsin.store import holds, logs, steps
from tocsin.store.session import Session

STEPS_SHOWN = 50
_WAITS = {
    THROTTLED: "It waits for room under its limit or in its pool.",
    BLOCKED: "It waits for its job: for another of its runs, for a job that it needs, or for a pause to end.",
    LINED_UP: "It waits behind the earlier runs of its backfill.",
    GATHERING: "It waits for the results of other runs.",
    FOLLOWING: "It waits for the run that holds its key.",
}


class Receive(NamedTuple):
    """A step that waits for a message."""

    step: Step
    receiver: int  # the run that gets the next message on its topic


class Steps(NamedTuple):
    shown: list[Step]
    page: range  # of positions
    last: int
    left_behind: int  # up to this position they are from before a `Continue` or `Await`, so no retry goes back to them
    receives: list[Receive]


class Answer(NamedTuple):
    at: int
    actor: str | None
    values: dict[str, Any]


@dataclass(frozen=True)
class RunView:
    run: Run
    deadline: int | None  # for its input, or for the start of a run that expires
    obstacles: list[str]  # what keeps it from starting, besides its time
    answers: list[Answer]
    logs: list[int]  # the attempts that have one


def run_view(db: Session, run_id: int) -> RunView:
    row = queries.run(db, run_id)
    can_expire = row.state in PENDING and row.job is None and row.started_at is None
    return RunView(
        run_record(row),
        row.expires_at if row.state == AWAITING or can_expire else None,
        _obstacles(db, row) if row.state in PENDING else [],
        [Answer(*each[:3]) for each in row.notes.get("answers") or ()],
        logs.attempts(db, run_id),
    )


def steps_of(db: Session, run_id: int, through: int | None) -> Steps | None:
    """A page that ends at that position, or else at the last."""
    row = queries.run(db, run_id)
    if not row.steps:
        return None
    end = row.steps if through is None else min(max(through, 1), row.steps)
    page = range(max(end - STEPS_SHOWN, 0) + 1, end + 1)
    waits = steps.at(db, run_id, (row.notes.get("waits") or [])[:STEPS_SHOWN])
    receives = [
        Receive(step, next((first.run_id for first in steps.receivers(db, step.topic, 1)), run_id))
        for step in (step_record(each, row) for each in waits)
        if step.topic and step.waits_for
    ]
    shown = [step_record(each, row) for each in steps.at(db, run_id, page)]
    return Steps(shown, page, row.steps, row.notes.get("earlier_steps") or 0, receives)


def _obstacles(db: Session, row: RunRow) -> list[str]:
    its = holds_on(row.queue, row.task, row.only_host) - {RESTORED}
    held = [(hold.kind, hold.name) for hold in holds.listing(db)]
    found = [f"Its {kind} {name} is paused." for kind, name in held if (kind, name) in its]
    if RESTORED in held:
        found.append("The store was restored from a dump, and is on hold until all jobs are resumed.")
    standing = capacity.task_standing(db)
    if standing.is_unserved(row.task):
        found.append("No live worker has its task, so it waits until one does.")
    elif standing.taken is None and row.state == READY:
        found.append("No worker is live, so it waits until one is.")
    return found + ([_WAITS[row.state]] if row.state in _WAITS and not (row.state == GATHERING and row.steps) else [])
