"""Pausing and resuming a queue, a task or a host."""

from tocsin.errors import Conflict, NotFound, unknown
from tocsin.model.pauses import Terms
from tocsin.model.rows import HoldRow
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.store import holds, named_locks, runs, tasks


def pause(work: UnitOfWork, kind: str, name: str, terms: Terms, shown: str | None = None) -> None:
    """Pausing again replaces the reason and the end."""
    require_finished(work, f"pausing a {kind}")
    if kind == "task" and work.task(name) is None and not runs.listing(work.db, task=name, limit=1):
        raise NotFound(unknown("task", name, [task.name for task in tasks.published(work.db)]))
    had = _lock(work, kind, name, shown)
    if had is None or (had.reason, had.ends_at) != (terms.reason, terms.until):
        holds.put(work.db, HoldRow(kind, name, had.since if had else work.now, *terms))
        work.add_audit(terms.actor, "pause", None, terms._replace(actor=None).after(f"{kind} {name}"))


def resume(work: UnitOfWork, kind: str, name: str, actor: str | None, shown: str | None = None) -> None:
    if shown is not None:
        _lock(work, kind, name, shown)
    if holds.remove(work.db, kind, name):
        work.add_audit(actor, "resume", None, f"{kind} {name}")
        work.topics.add("work")


def _lock(work: UnitOfWork, kind: str, name: str, shown: str | None) -> HoldRow | None:
    """The pause in force. A page must not lift or replace one that it did not show."""
    named_locks.lock(work.db, "holds")  # there may be no row to lock
    hold = next((each for each in holds.listing(work.db) if (each.kind, each.name) == (kind, name)), None)
    if hold is not None and shown is not None and shown != hold.version:
        terms = Terms(hold.actor, hold.reason, hold.ends_at).after("paused")
        raise Conflict(f"Since this page was loaded, the {kind} {name} was {terms}")
    return hold


def resume_due(work: UnitOfWork) -> None:
    for hold in holds.lock_ended(work.db, work.due_by):
        resume(work, hold.kind, hold.name, None)
