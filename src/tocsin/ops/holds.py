"""Pausing and resuming a queue, a task or a host."""

from tocsin.errors import NotFound, unknown
from tocsin.model.rows import HoldRow
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.store import holds, runs, tasks


def pause(work: UnitOfWork, kind: str, name: str, actor: str | None) -> None:
    require_finished(work, f"pausing a {kind}")
    if kind == "task" and work.task(name) is None and not runs.listing(work.db, task=name, limit=1):
        raise NotFound(unknown("task", name, [task.name for task in tasks.published(work.db)]))
    if not any((hold.kind, hold.name) == (kind, name) for hold in holds.listing(work.db)):
        holds.add(work.db, HoldRow(kind, name, work.now, actor))
        work.add_audit(actor, "pause", None, f"{kind} {name}")


def resume(work: UnitOfWork, kind: str, name: str, actor: str | None) -> None:
    if holds.remove(work.db, kind, name):
        work.add_audit(actor, "resume", None, f"{kind} {name}")
        work.topics.add("work")
