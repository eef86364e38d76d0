"""Reads in a caller's transaction that sees an old snapshot, though its locks find the newest rows."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Table

from tocsin.store.dialects.batches import Values
from tocsin.store.session import Session, kept_select

T = TypeVar("T")
_names = cache(lambda table: kept_select(table, table.c.name))


def may_be_stale(db: Session) -> bool:
    return db.read_outside is not None and db.dialect.mixes_snapshots


def as_committed(db: Session, read: Callable[[Session], T]) -> T:
    """Where the snapshot may be stale, it reads what is committed now, and so misses the caller's own changes."""
    found: T = db.read_outside(read) if db.read_outside and may_be_stale(db) else read(db)
    return found


def current_ids(db: Session, read: Callable[[Session], Sequence[Values]]) -> set[Any]:
    """Also those that were committed after the snapshot began.

    A locking read would see them too, but would lock the gaps around them until the caller commits.
    """
    return {id for (id,) in (*read(db), *(as_committed(db, read) if may_be_stale(db) else ()))}


def lockable(db: Session, table: Table, names: Collection[str]) -> list[str]:
    """The names to lock, in order.

    Where a caller's transaction would lock the gap around a missing row, and so deadlock with others that insert
    there, those that have no row are left out.
    """
    if may_be_stale(db):
        return sorted(current_ids(db, lambda each: each.ask_among(_names(table), table.c.name, [*names])))
    return sorted(names)
