"""Statements on the tasks that programs publish."""

from collections.abc import Collection, Sequence

from tocsin.model.rows import TaskRow
from tocsin.store.session import Session, chunks
from tocsin.store.tables import tasks


def published(db: Session, names: Collection[str] | None = None) -> list[TaskRow]:
    if names is None:
        return db.load(TaskRow, db.select(tasks).order_by(tasks.c.name))
    queries = (db.select(tasks, db.among(tasks.c.name, piece)) for piece in chunks(sorted(names)))
    return [task for query in queries for task in db.load(TaskRow, query)]


def publish(db: Session, rows: Sequence[TaskRow]) -> None:
    db.upsert(tasks, rows)


def lock(db: Session, names: Collection[str], *, skip_locked: bool = False) -> list[TaskRow]:
    pieces = chunks(db.lockable(tasks, names))
    queries = (db.select(tasks, db.among(tasks.c.name, piece)).order_by(tasks.c.name) for piece in pieces)
    return [task for query in queries for task in db.load(TaskRow, query.with_for_update(skip_locked=skip_locked))]


def limited(db: Session) -> list[str]:
    return [name for (name,) in db.fetch("SELECT name FROM tocsin_tasks WHERE namespace = :namespace AND limited = 1")]
