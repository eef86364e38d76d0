"""Statements on instances."""

from sqlalchemy import ColumnElement, delete, select

from tocsin.model.rows import GONE, GONE_LISTED_FOR, InstanceRow
from tocsin.store.session import Session
from tocsin.store.tables import STORED_FIELDS, instances

_REGISTERED = f"""SELECT {", ".join(STORED_FIELDS[instances])} FROM tocsin_instances
    WHERE namespace = :namespace AND lapsed <> {GONE} ORDER BY seq"""
_RENEW = """UPDATE tocsin_instances SET heartbeat_at = :now, shortest_lease = :shortest, findings = :findings
    WHERE namespace = :namespace AND id = :id AND lapsed = 0"""


def _instance(db: Session, instance_id: int) -> ColumnElement[bool]:
    return db.ours(instances) & (instances.c.id == instance_id)


def _long_gone(now: int) -> ColumnElement[bool]:
    return (instances.c.lapsed == GONE) & (instances.c.heartbeat_at + instances.c.lease < now - GONE_LISTED_FOR)


def registered(db: Session) -> list[InstanceRow]:
    """Those that are live or may still own runs, in the order of starting."""
    return [InstanceRow(*values) for values in db.fetch(_REGISTERED)]


def listing(db: Session) -> list[InstanceRow]:
    """As users see them: also those that died in the last day."""
    query = db.select(instances, ~_long_gone(db.now()))
    return db.load(InstanceRow, query.order_by(instances.c.seq, instances.c.started_at))


def long_gone(db: Session, now: int) -> list[int]:
    return db.column(select(instances.c.id).where(db.ours(instances), _long_gone(now)))


def lock(db: Session, instance_id: int, *, skip_locked: bool = False) -> InstanceRow | None:
    query = db.select(instances, instances.c.id == instance_id).with_for_update(skip_locked=skip_locked)
    return next(iter(db.load(InstanceRow, query)), None)


def put(db: Session, instance: InstanceRow) -> None:
    db.upsert(instances, [instance])


def renew(db: Session, instance: InstanceRow, now: int) -> bool:
    """False if the others have given this instance up, and it must join again."""
    return db.change(_RENEW, id=instance.id, now=now, shortest=instance.shortest_lease, findings=instance.findings) == 1


def remove(db: Session, instance_id: int) -> None:
    db.execute(delete(instances).where(_instance(db, instance_id)))


def of_release_1_0(db: Session) -> list[tuple[str, InstanceRow]]:
    """In every namespace, each with the name of its own."""
    query = select(instances.c.namespace, *instances.c[STORED_FIELDS[instances]]).where(instances.c.format.is_(None))
    return [(namespace, InstanceRow(*values)) for namespace, *values in db.rows(query)]
