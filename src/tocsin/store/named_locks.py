"""Named values, and locks by name that last until the transaction ends."""

from sqlalchemy import ColumnElement, delete, select, update

from tocsin.store.session import Session
from tocsin.store.tables import marks


def _named(db: Session, name: str) -> ColumnElement[bool]:
    return db.ours(marks) & (marks.c.name == name)


def lock(db: Session, name: str) -> None:
    db.dialect.lock_mark(db.conn, db.namespace, name)


def try_lock(db: Session, name: str) -> bool:
    """False if another transaction has it, or nobody ever has."""
    return bool(db.column(select(marks.c.name).where(_named(db, name)).with_for_update(skip_locked=True)))


def get(db: Session, name: str) -> str | None:
    value: str | None = db.scalar(select(marks.c.value).where(_named(db, name)))
    return value


def put(db: Session, name: str, value: str) -> None:
    lock(db, name)
    db.execute(update(marks).where(_named(db, name)).values(value=value))


def remove(db: Session, name: str) -> None:
    db.execute(delete(marks).where(_named(db, name)))


def named(db: Session, prefix: str) -> dict[str, str]:
    """By what follows the prefix."""
    query = select(marks.c.name, marks.c.value).where(db.ours(marks), marks.c.name.startswith(prefix, autoescape=True))
    return {name.removeprefix(prefix): value for name, value in db.rows(query) if value is not None}


def values(db: Session, prefix: str) -> list[str]:
    return [*named(db, prefix).values()]
