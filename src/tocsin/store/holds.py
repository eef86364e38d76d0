"""Statements on the paused queues, tasks and hosts."""

from sqlalchemy import delete

from tocsin.model.rows import HoldRow
from tocsin.store.session import Session
from tocsin.store.tables import holds


def listing(db: Session) -> list[HoldRow]:
    return db.load(HoldRow, db.select(holds).order_by(holds.c.kind, holds.c.name))


def lock_ended(db: Session, now: int) -> list[HoldRow]:
    return db.load(HoldRow, db.select(holds, holds.c.ends_at <= now).with_for_update(skip_locked=True))


def put(db: Session, hold: HoldRow) -> None:
    db.upsert(holds, [hold])


def remove(db: Session, kind: str, name: str) -> bool:
    return db.execute(delete(holds).where(db.ours(holds), holds.c.kind == kind, holds.c.name == name)) > 0
