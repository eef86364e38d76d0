"""Statements on instances."""

from sqlalchemy import ColumnElement, delete, select, update

from tocsin.model.rows import InstanceRow
from tocsin.store.session import Session
from tocsin.store.tables import STORED_FIELDS, instances

_LISTING = (
    f"SELECT {', '.join(STORED_FIELDS[instances])} FROM tocsin_instances WHERE namespace = :namespace ORDER BY seq"
)


def _instance(db: Session, instance_id: int) -> ColumnElement[bool]:
    return db.ours(instances) & (instances.c.id == instance_id)


def listing(db: Session) -> list[InstanceRow]:
    """In the order of starting."""
    return [InstanceRow(*values) for values in db.fetch(_LISTING)]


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


def of_release_1_0(db: Session) -> list[tuple[str, InstanceRow]]:
    """In every namespace, each with the name of its own."""
    query = select(instances.c.namespace, *instances.c[STORED_FIELDS[instances]]).where(instances.c.format.is_(None))
    return [(namespace, InstanceRow(*values)) for namespace, *values in db.rows(query)]
