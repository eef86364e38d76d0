"""The changes that a page asks for. Each is refused, in its own transaction, if the page no longer shows what is so."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import partial

from tocsin.errors import Conflict
from tocsin.ops import approval, each_host, holds, jobs
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base, runtime_of
from tocsin.scheduler.guard_calls import answer, approval_ttl
from tocsin.scheduler.pause_calls import held_name
from tocsin.store import audit


class JobChanges:
    """`seen` is the id of the job's newest audit entry when the page was made."""

    def __init__(self, app: Base, name: str, actor: str | None, seen: int | None) -> None:
        self._runtime, self._name, self._actor, self._seen = runtime_of(app), checks.job_name(name), actor, seen

    def pause(self, until: datetime | timedelta | None, reason: str | None) -> None:
        terms = checks.terms(self._runtime, self._actor, reason, until)
        self._unless_since(["pause"], partial(each_host.pause, terms=terms))

    def resume(self) -> None:
        self._unless_since(["pause"], partial(each_host.resume, actor=self._actor))

    def reset(self) -> None:
        self._unless_since(["update"], partial(each_host.reset, actor=self._actor))

    def remove(self) -> None:
        self._unless_since(["add", "replace", "update"], partial(jobs.remove, actor=self._actor))

    def _unless_since(self, actions: Collection[str], change: Callable[[UnitOfWork, str], object]) -> None:
        def use_case(work: UnitOfWork) -> None:
            # The change comes first, to take its locks in their order. Its own entries are written only at the commit.
            change(work, self._name)
            if self._seen is not None and (entry := audit.latest_since(work.db, self._name, self._seen, actions)):
                who = f" by {entry.actor}" if entry.actor else ""
                raise Conflict(f"The job has changed since this page was loaded ({entry.action}{who}): look again.")

        self._runtime.backend.transact(use_case)


def approve(app: Base, name: str, actor: str | None, ttl: timedelta | None, shown: str | None) -> None:
    answer(runtime_of(app), partial(approval.approve, name=name, actor=actor, ttl=approval_ttl(ttl), shown=shown))


def reject(app: Base, name: str, actor: str | None, shown: str | None) -> None:
    answer(runtime_of(app), partial(approval.reject, name=name, actor=actor, shown=shown))


class HoldChanges:
    """Of a queue, a task or a host. `shown` stands for the pause that the page showed, if any."""

    def __init__(self, app: Base, kind: str, name: str, actor: str | None, shown: str | None) -> None:
        self._runtime, self._actor, self._shown = runtime_of(app), actor, shown
        self._subject = kind, held_name(self._runtime, kind, name)

    def pause(self, until: datetime | timedelta | None, reason: str | None) -> None:
        terms = checks.terms(self._runtime, self._actor, reason, until)
        self._runtime.backend.transact(lambda work: holds.pause(work, *self._subject, terms, self._shown))

    def resume(self) -> None:
        self._runtime.backend.transact(lambda work: holds.resume(work, *self._subject, self._actor, self._shown))
