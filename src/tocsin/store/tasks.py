"""Statements on the tasks that programs publish."""

from collections.abc import Collection, Sequence

from tocsin.model.rows import TaskRow
from tocsin.store.session import Session, kept_select
from tocsin.store.snapshots import lockable
from tocsin.store.tables import tasks

_BY_NAME = kept_select(tasks).order_by(tasks.c.name)
_LOCKING = {skip: _BY_NAME.with_for_update(skip_locked=skip) for skip in (False, True)}


def published(db: Session, names: Collection[str] | None = None) -> list[TaskRow]:
    found = db.ask(_BY_NAME) if names is None else db.ask_among(_BY_NAME, tasks.c.name, sorted(names))
    return [TaskRow(*values) for values in found]


def publish(db: Session, rows: Sequence[TaskRow]) -> None:
    db.upsert(tasks, rows)


def lock(db: Session, names: Collection[str], *, skip_locked: bool = False) -> list[TaskRow]:
    return [
        TaskRow(*values) for values in db.ask_among(_LOCKING[skip_locked], tasks.c.name, lockable(db, tasks, names))
    ]


def limited(db: Session) -> list[str]:
    return [name for (name,) in db.fetch("SELECT name FROM tocsin_tasks WHERE namespace = :namespace AND limited = 1")]
