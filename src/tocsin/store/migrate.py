"""Applies the numbered migrations, one process at a time."""

import io
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, inspect
from sqlalchemy.schema import CreateTable

from tocsin.errors import StoreError
from tocsin.store import tables
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.sql import execute_raw

if TYPE_CHECKING:
    from alembic.operations import Operations

# Each has `upgrade(op)`, which only adds. From the second on, `finish(op)` follows once older releases are shut out.
MIGRATIONS = ["m001_first", "m002_queues"]
LATEST = len(MIGRATIONS)


def version(conn: Connection) -> int:
    """The store's format, 0 if it has no tables. Refuses one that this release cannot work on."""
    return check_format(conn) if inspect(conn).has_table(tables.version.name) else 0


def check_format(conn: Connection) -> int:
    return _formats(conn)[0]


def is_finished(conn: Connection) -> bool:
    """Whether older releases are shut out, so that the store may hold what they do not know."""
    return _formats(conn)[1] >= LATEST


def _formats(conn: Connection) -> tuple[int, int]:
    rows = execute_raw(conn, "SELECT version, oldest_reader FROM tocsin_version", {}).fetchall()
    stored, oldest_reader = rows[0] if rows else (0, 0)
    if oldest_reader > LATEST:
        raise StoreError(
            f"the store has format {stored}, which a newer Tocsin wrote; this one knows formats up to {LATEST}. "
            "Upgrade Tocsin. Nothing in the store was changed."
        )
    return int(stored), int(oldest_reader)


def finish(conn: Connection, dialect: Dialect) -> None:
    with dialect.migration_lock(conn):
        if not is_finished(conn):
            _finish(_operations(connection=conn))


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


def _operations(**target: Any) -> "Operations":
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    return Operations(MigrationContext.configure(**target))


def _apply(current: int, **target: Any) -> None:
    op = _operations(**target)
    op.get_context().opts["version_has_key"] = current == 0
    for number, name in enumerate(MIGRATIONS[current:], current + 1):
        _module(name).upgrade(_WithKeyedVersion(op) if number == 1 else op)
        _set(op, f"version = {number}" + (", oldest_reader = 1" if number == 1 else ""))
    if current == 0:  # no older release can be using it
        _finish(op)


def _finish(op: "Operations") -> None:
    _set(op, f"oldest_reader = {LATEST}")
    _module(MIGRATIONS[-1]).finish(op)


def _module(name: str) -> Any:
    return import_module(f"tocsin.store.migrations.{name}")


def _set(op: "Operations", assignments: str) -> None:
    op.execute(f"UPDATE tocsin_version SET {assignments} WHERE version >= 0")  # for MySQL's `sql_safe_updates`


class _WithKeyedVersion:
    """Runs the first migration, which may not change, on servers that refuse its one table with no primary key."""

    def __init__(self, op: "Operations") -> None:
        self.get_context, self.get_bind, self._execute = op.get_context, op.get_bind, op.execute

    def execute(self, statement: Any) -> None:
        if isinstance(statement, CreateTable) and statement.element.name == tables.version.name:
            self._execute("DROP TABLE IF EXISTS tocsin_version")  # a failed attempt of release 1.0 may have left it
            self._execute(CreateTable(tables.version))
        elif statement != "DELETE FROM tocsin_version":
            self._execute(statement)
