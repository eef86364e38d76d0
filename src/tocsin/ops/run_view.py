"""What a run's page shows beyond the run's record."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tocsin.model.pauses import RESTORED
from tocsin.model.records import Run, run_record
from tocsin.model.rows import AWAITING, BLOCKED, FOLLOWING, GATHERING, LINED_UP, PENDING, READY, THROTTLED, RunRow
from tocsin.ops import capacity, queries
from tocsin.store import holds, logs
from tocsin.store.session import Session

_WAITS = {
    THROTTLED: "It waits for room under its limit or in its pool.",
    BLOCKED: "It waits for its job: for another of its runs, for a job that it needs, or for a pause to end.",
    LINED_UP: "It waits behind the earlier runs of its backfill.",
    GATHERING: "It waits for the results of other runs.",
    FOLLOWING: "It waits for the run that holds its key.",
}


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


def _obstacles(db: Session, row: RunRow) -> list[str]:
    its = {("queue", row.queue), ("task", row.task), ("host", row.only_host)}
    held = [(hold.kind, hold.name) for hold in holds.listing(db)]
    found = [f"Its {kind} {name} is paused." for kind, name in held if (kind, name) in its]
    if RESTORED in held:
        found.append("The store was restored from a dump, and is on hold until all jobs are resumed.")
    standing = capacity.task_standing(db)
    if standing.is_unserved(row.task):
        found.append("No live worker has its task, so it waits until one does.")
    elif standing.taken is None and row.state == READY:
        found.append("No worker is live, so it waits until one is.")
    return found + ([_WAITS[row.state]] if row.state in _WAITS and not row.steps else [])
