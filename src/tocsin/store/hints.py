"""Steering SQLite, which has no statistics and so believes that `namespace = ?` picks a handful of rows."""

import re
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, Table, UnaryExpression, select
from sqlalchemy.sql.operators import custom_op

from tocsin.store.session import Session

T = TypeVar("T")


def _is_sqlite(db: Session) -> bool:
    return db.conn.dialect.name == "sqlite"


def unindexed(db: Session, column: ColumnElement[T]) -> ColumnElement[T]:
    """The column's value, in a form for which SQLite uses no index."""
    return UnaryExpression(column, operator=custom_op("+"), type_=column.type) if _is_sqlite(db) else column


def ours_unindexed(db: Session, table: Table) -> ColumnElement[bool]:
    """`db.ours`, for a statement that another index, or none, serves better than one that starts with the namespace."""
    return unindexed(db, table.c.namespace) == db.namespace


def select_unindexed(db: Session, table: Table) -> Select[Any]:
    """`db.select`, likewise."""
    return select(*db.select(table).selected_columns).where(ours_unindexed(db, table))


def contains(db: Session, column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """In any letter case. SQLite's LIKE ignores case as it is, and `lower` would treble its cost."""
    if text.isascii() or db.conn.dialect.name not in ("sqlite", "postgresql"):
        return (column.contains if _is_sqlite(db) else column.icontains)(text, autoescape=True)
    # These two fold only ASCII letters, so the pattern lists the cases of each.
    cases = ["".join({each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1}) for letter in text]
    if _is_sqlite(db):
        pattern = "".join(f"[{each}]" if each[1:] or each in "*?[" else each for each in cases)
        return column.bool_op("GLOB")(f"*{pattern}*")
    return column.regexp_match("".join(f"[{each}]" if each[1:] else re.escape(each) for each in cases))
