"""Sharing a store with release 1.0 during a rolling update, and ending that."""

from tocsin.errors import Conflict
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import instances, migrate
from tocsin.store.session import Session


def require_finished(work: UnitOfWork, feature: str | None, owner: str = "") -> None:
    """Refuse what release 1.0 would ignore, fail on or misroute, for as long as it may use the store."""
    if feature is not None and not work.is_migration_finished:
        raise Conflict(f"{owner}{': ' * bool(owner)}{refusal(feature)}")


def refusal(feature: str) -> str:
    return (
        f"{feature} cannot be used while Tocsin 1.0 may still share this store. "
        "Stop every 1.0 instance, then run `tocsin migrate --finish`"
    )


def finish(db: Session) -> bool:
    """Shut release 1.0 out. False if that had been done already."""
    if migrate.is_finished(db.conn):
        return False
    now = db.now()
    if old := [(name, row) for name, row in instances.of_release_1_0(db) if row.is_live(now)]:
        listed = ", ".join(f"{row.program} on {row.host} (namespace {name})" for name, row in old[:10])
        raise Conflict(f"Tocsin 1.0 is still running on this store: stop {listed} first")
    migrate.finish(db.conn, db.dialect)
    return True


def is_finished(db: Session) -> bool:
    return migrate.is_finished(db.conn)
