"""Small values that expire, by which the processes that serve the dashboard know what the others have done."""

from sqlalchemy import delete, select

from tocsin.store import named_locks
from tocsin.store.session import Session
from tocsin.store.tables import marks

_PREFIX = "receipt:"
_DIGITS = 20  # a value starts with its end, padded so that it sorts as text


def get(db: Session, name: str) -> str | None:
    stored = named_locks.get(db, _PREFIX + name)
    return stored[_DIGITS:] if stored and int(stored[:_DIGITS]) > db.now() else None


def put(db: Session, name: str, value: str, lifetime: int) -> None:
    named_locks.put(db, _PREFIX + name, f"{db.now() + lifetime:0{_DIGITS}}{value}")


def add(db: Session, name: str, value: str, lifetime: int) -> str | None:
    """Store it, unless there is one already, which is then returned."""
    named_locks.lock(db, _PREFIX + name)
    if (earlier := get(db, name)) is None:
        put(db, name, value, lifetime)
    return earlier


def remove(db: Session, name: str) -> None:
    named_locks.remove(db, _PREFIX + name)


def prune(db: Session) -> None:
    expired = db.ours(marks), marks.c.name.startswith(_PREFIX), marks.c.value < f"{db.now():0{_DIGITS}}"
    if names := db.column(select(marks.c.name).where(*expired).limit(100)):
        db.execute(delete(marks).where(*expired, marks.c.name.in_(names)))
