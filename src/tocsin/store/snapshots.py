"""Reads in a caller's transaction that sees an old snapshot, though its locks find the newest rows."""

from collections.abc import Callable
from typing import TypeVar

from tocsin.store.session import Session

T = TypeVar("T")


def may_be_stale(db: Session) -> bool:
    return db.read_outside is not None and db.dialect.mixes_snapshots


def as_committed(db: Session, read: Callable[[Session], T]) -> T:
    """Where the snapshot may be stale, it reads what is committed now, and so misses the caller's own changes."""
    found: T = db.read_outside(read) if db.read_outside and may_be_stale(db) else read(db)
    return found
