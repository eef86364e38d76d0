"""Applies the numbered migrations, one process at a time."""

import io
from importlib import import_module
from typing import Any

from sqlalchemy import Connection, inspect

from tocsin.errors import StoreError
from tocsin.store import tables
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.sql import execute_raw

# Each has `upgrade(op)` and `BREAKING`, which says whether older releases can go on working once it is applied.
MIGRATIONS = ["m001_first"]
LATEST = len(MIGRATIONS)


def version(conn: Connection) -> int:
    """The store's format, 0 if it has no tables. Refuses one that this release cannot work on."""
    return check_format(conn) if inspect(conn).has_table(tables.version.name) else 0


def check_format(conn: Connection) -> int:
    stored, oldest_reader = (
        execute_raw(conn, "SELECT version, oldest_reader FROM tocsin_version", {}).fetchall() or [(0, 0)]
    )[0]
    if oldest_reader > LATEST:
        raise StoreError(
            f"the store has format {stored}, which a newer Tocsin wrote; this one knows formats up to {LATEST}. "
            "Upgrade Tocsin. Nothing in the store was changed."
        )
    return int(stored)


def upgrade(conn: Connection, dialect: Dialect) -> None:
    with dialect.migration_lock(conn):
        if (current := version(conn)) < LATEST:
            _apply(current, connection=conn)


def as_sql(dialect: Dialect, current: int = 0) -> str:
    """What `upgrade` would run on a store of format `current`."""
    script = io.StringIO()
    options = {"as_sql": True, "output_buffer": script, "literal_binds": True}
    _apply(current, dialect_name=dialect.driver.partition("+")[0], opts=options)
    return script.getvalue()


def _apply(current: int, **target: Any) -> None:
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    op = Operations(MigrationContext.configure(**target))
    for number, name in enumerate(MIGRATIONS[current:], current + 1):
        migration = import_module(f"tocsin.store.migrations.{name}")
        migration.upgrade(op)
        readers = f", oldest_reader = {number}" if migration.BREAKING else ""
        op.execute(f"UPDATE tocsin_version SET version = {number}{readers}")
