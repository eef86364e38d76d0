"""What the dashboard does with a job's work beyond the public calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tocsin._util.times import Instant
from tocsin.ops import backfill, bulk, job_work
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.scheduler.base import Base, runtime_of
from tocsin.store.job_work import ids
from tocsin.store.runs import RunFilter

Agree = Callable[[int], None]  # is told how many runs a change comes to, and raises if it must not be made


class JobWork:
    def __init__(self, app: Base, name: str, actor: str | None = None) -> None:
        self._backend, self._name, self._actor = runtime_of(app).backend, name, actor

    def ongoing(self) -> job_work.Ongoing:
        return self._backend.read(partial(job_work.ongoing, name=self._name))

    def skip(self, occurrence: int) -> None:
        self._backend.transact(lambda work: job_work.skip(work, work.job(self._name), occurrence, self._actor))

    def backfill(self, start: Instant, end: Instant, rerun: bool, agree: Agree) -> int:
        def use_case(work: UnitOfWork) -> int:
            agree(count := len(backfill.backfill(work, self._name, start, end, rerun, self._actor)))
            return count

        return self._backend.transact(use_case)

    def stop(self, only_backfill: bool, agree: Agree) -> None:
        """Cancel what a pause would let go on."""
        found = self._backend.read(partial(ids, job=self._name, only_backfill=only_backfill))
        if not found:
            return
        agree(len(found))
        change: dict[str, Any] = {"action": bulk.CANCEL, "wanted": RunFilter(job=self._name)}
        self._backend.transact(partial(bulk.audit, count=len(found), actor=self._actor, **change))
        # The newest first, or each batch would let the next run in line start.
        for batch in bulk.batches([(run_id, False) for run_id in reversed(found)]):
            self._backend.transact(partial(bulk.change, ids=batch, **change))
