"""Statements on instances and on the tasks that they publish."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, delete, update

from tocsin.rows import InstanceRow, TaskRow
from tocsin.store.session import Session, chunks
from tocsin.store.tables import STORED_FIELDS, instances, tasks

_EVERYONE = (
    f"SELECT {', '.join(STORED_FIELDS[instances])} FROM tocsin_instances WHERE namespace = :namespace ORDER BY seq"
)


def _instance(db: Session, instance_id: int) -> ColumnElement[bool]:
    return db.ours(instances) & (instances.c.id == instance_id)


def everyone(db: Session) -> list[InstanceRow]:
    """In the order of starting."""
    return [InstanceRow(*values) for values in db.ask(_EVERYONE)]


def lock(db: Session, instance_id: int, *, skip_locked: bool = False) -> InstanceRow | None:
    query = db.select(instances, instances.c.id == instance_id).with_for_update(skip_locked=skip_locked)
    return next(iter(db.load(InstanceRow, query)), None)


def put(db: Session, instance: InstanceRow) -> None:
    db.upsert(instances, [instance])


def renew(db: Session, instance: InstanceRow, now: int) -> bool:
    """False if the others have given this instance up, and it must join again."""
    statement = update(instances).where(_instance(db, instance.id), instances.c.lapsed == 0)
    return db.execute(statement.values(heartbeat_at=now, shortest_lease=instance.shortest_lease)) == 1


def remove(db: Session, instance_id: int) -> None:
    db.execute(delete(instances).where(_instance(db, instance_id)))


def published(db: Session, names: Collection[str] | None = None) -> list[TaskRow]:
    if names is None:
        return db.load(TaskRow, db.select(tasks).order_by(tasks.c.name))
    queries = (db.select(tasks, db.among(tasks.c.name, piece)) for piece in chunks(sorted(names)))
    return [task for query in queries for task in db.load(TaskRow, query)]


def publish(db: Session, rows: Sequence[TaskRow]) -> None:
    db.upsert(tasks, rows)


def lock_tasks(db: Session, names: Collection[str], *, skip_locked: bool = False) -> list[TaskRow]:
    queries = (
        db.select(tasks, db.among(tasks.c.name, piece)).order_by(tasks.c.name) for piece in chunks(sorted(names))
    )
    return [task for query in queries for task in db.load(TaskRow, query.with_for_update(skip_locked=skip_locked))]


def limited_tasks(db: Session) -> list[str]:
    return [name for (name,) in db.ask("SELECT name FROM tocsin_tasks WHERE namespace = :namespace AND limited = 1")]
