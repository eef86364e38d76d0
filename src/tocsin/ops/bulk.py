"""Retrying or cancelling every run that matches a filter. The runs are found first, then changed batch by batch."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tocsin._util.times import in_utc
from tocsin._util.wording import counted
from tocsin.errors import Conflict, NotFound
from tocsin.model.rows import CANCELLED, FAILED, PENDING, SKIPPED, UNFINISHED, RunRow
from tocsin.ops import retry, runs
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import queue, search
from tocsin.store import runs as run_store
from tocsin.store.runs import RunFilter
from tocsin.store.session import Session

# Small enough that on SQLite no other writer waits long.
BATCH = 200


class Action(NamedTuple):
    name: str
    states: Collection[str]  # those in which a run can take it
    queries: Callable[[Session, RunFilter, Collection[str]], list[Any]]
    change: Callable[[UnitOfWork, Sequence[int], Collection[str]], int]

    def states_for(self, wanted: RunFilter) -> set[str]:
        asked = PENDING if wanted.state == "pending" else [wanted.state]
        return {state for state in self.states if wanted.state is None or state in asked}

    def find(self, db: Session, wanted: RunFilter) -> list[tuple[int, bool]]:
        return search.ids(db, self.queries(db, wanted, self.states_for(wanted)))

    def count_all(self, db: Session, wanted: RunFilter) -> int:
        return search.count(db, self.queries(db, wanted, self.states_for(wanted)))


def batches(found: Sequence[tuple[int, bool]]) -> Iterator[list[int]]:
    """Oldest first. A gathering run goes alone and last, as it may refuse only once it has been changed."""
    plain = [run_id for run_id, gathers in found if not gathers]
    yield from (plain[start : start + BATCH] for start in range(0, len(plain), BATCH))
    yield from ([run_id] for run_id, gathers in found if gathers)


def _retry(work: UnitOfWork, ids: Sequence[int], states: Collection[str]) -> int:
    found = [run for run in run_store.finished(work.db, ids) if run.state in states]
    work.lock_jobs(run.job for run in found if run.job)
    simple = {run.id for run in found if _stands_alone(run)}
    count = retry.retry_unrelated(work, simple)
    for run in found:
        if run.id not in simple:
            with suppress(*(() if run.gather == 0 else (Conflict, NotFound))):
                retry.retry(work, run.id, None)
                count += 1
    return count


def _stands_alone(run: RunRow) -> bool:
    return run.job is None and run.gather is None and run.dedupe_key is None and not run.steps


def _cancel(work: UnitOfWork, ids: Sequence[int], states: Collection[str]) -> int:
    work.lock_runs(queue.get(work.db, ids))
    locked = [work.runs[run_id] for run_id in ids if run_id in work.runs]
    wanted = [run for run in locked if run.state in states and not run.cancelling]
    for run in wanted:
        runs.stop(work, run)
    return len(wanted)


RETRY = Action("retry_many", (FAILED, SKIPPED, CANCELLED), search.retriable, _retry)
CANCEL = Action("cancel_many", UNFINISHED, search.cancellable, _cancel)


def change(work: UnitOfWork, action: Action, wanted: RunFilter, ids: Sequence[int]) -> int:
    """The caller audits the whole, so the entries for single runs are dropped."""
    count = action.change(work, ids, action.states_for(wanted))
    work.audit.clear()
    return count


def audit(work: UnitOfWork, action: Action, wanted: RunFilter, count: int, actor: str | None) -> None:
    given = {name.removesuffix("_name"): value for name, value in wanted._asdict().items() if value is not None}
    words = [f"{name}={in_utc(value) if name in ('since', 'until') else value}" for name, value in given.items()]
    work.add_audit(actor, action.name, None, f"{counted(count, 'run')} with {', '.join(words)}")
    work.audit[-1].job = wanted.job
