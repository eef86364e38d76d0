"""Reads and writes whole tables, in every namespace, for `tocsin dump` and `tocsin restore`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Integer, Table, delete, func, inspect, select, text
from sqlalchemy.exc import SQLAlchemyError

from tocsin.store import tables
from tocsin.store.database import Store
from tocsin.store.failures import failure
from tocsin.store.pools import allow_waits

Row = Mapping[str, Any]
# The format belongs to the tables that a copy is restored into.
TABLES = {
    table.name.removeprefix("tocsin_"): table for table in tables.metadata.sorted_tables if table is not tables.version
}
_PATIENCE_SECONDS = 3600  # the other end of a pipe may be slow
_FETCHED = 100
_SNAPSHOT = {
    "sqlite": ["BEGIN"],
    "postgresql": [
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        f"SET LOCAL idle_in_transaction_session_timeout = {_PATIENCE_SECONDS * 1000}",
    ],
    "mysql": [
        f"SET SESSION net_write_timeout = {_PATIENCE_SECONDS}",
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
    ],
}


@contextmanager
def _connection(store: Store) -> Iterator[Connection]:
    """Nothing is tried again on it, since a stream cannot be taken back."""
    try:
        with store.engine.connect() as conn:
            try:
                with allow_waits(conn, _PATIENCE_SECONDS):
                    yield conn
            finally:
                conn.invalidate()  # which rolls back whatever was not committed
    except (SQLAlchemyError, store.engine.dialect.loaded_dbapi.Error) as error:
        raise failure(store.location, error) from None


@contextmanager
def snapshot(store: Store) -> Iterator[Connection]:
    """The store as it is at one instant. It holds up no writer."""
    with _connection(store) as conn:
        for statement in _SNAPSHOT[_kind(conn)]:
            conn.exec_driver_sql(statement)
        yield conn


@contextmanager
def transaction(store: Store) -> Iterator[Connection]:
    with _connection(store) as conn:
        conn.begin()
        store.dialect.begin(conn, _PATIENCE_SECONDS)
        yield conn
        conn.commit()


def lock_all(conn: Connection) -> None:
    """Against another restore, into any namespace."""
    conn.execute(select(tables.version).with_for_update())


def _kind(conn: Connection) -> str:
    return conn.dialect.name.replace("mariadb", "mysql")


def present(conn: Connection) -> dict[str, list[str]]:
    """The columns of each table. A store of an older format lacks some."""
    found = inspect(conn)
    return {
        name: [each["name"] for each in found.get_columns(table.name) if each["name"] in table.c]
        for name, table in TABLES.items()
        if found.has_table(table.name)
    }


def count(conn: Connection, table: Table) -> int:
    return conn.execute(select(func.count()).select_from(table)).scalar_one()


def has_rows(conn: Connection, table: Table) -> bool:
    return conn.execute(select(table.c.namespace).limit(1)).first() is not None


def rows(conn: Connection, table: Table, columns: Sequence[str]) -> Iterator[Row]:
    """Without their nulls."""
    query = select(*(table.c[name] for name in columns)).order_by(*table.primary_key)
    with conn.execute(query.execution_options(yield_per=_FETCHED)) as found:
        for values in found:
            yield {name: value for name, value in zip(columns, values, strict=True) if value is not None}


def insert(store: Store, conn: Connection, table: Table, batch: Sequence[Row], mode: str = "insert") -> None:
    columns = [column.name for column in table.c if column.name != "namespace"]
    for namespace in {row["namespace"] for row in batch}:
        values = [[*map(row.get, columns)] for row in batch if row["namespace"] == namespace]
        store.dialect.write(conn, table, namespace, columns, values, mode)


def last_id(conn: Connection, table: Table) -> int:
    """The highest that was ever given out, though its row may have been moved or pruned."""
    if _kind(conn) == "mysql":  # `information_schema` may be a day behind
        found = re.search(r" AUTO_INCREMENT=(\d+)", conn.exec_driver_sql(f"SHOW CREATE TABLE {table.name}").one()[1])
        counter = int(found[1]) - 1 if found else 0
    elif _kind(conn) == "postgresql":
        query = "SELECT pg_sequence_last_value(CAST(pg_get_serial_sequence(:name, 'id') AS regclass))"
        counter = conn.execute(text(query), {"name": table.name}).scalar() or 0
    else:
        query = "SELECT seq FROM sqlite_sequence WHERE name = :name"
        counter = conn.execute(text(query), {"name": table.name}).scalar() or 0
    holders = [table, tables.history] if table is tables.queue else [table]
    return max(counter, *(conn.execute(select(func.max(each.c.id))).scalar() or 0 for each in holders))


def continue_ids(store: Store, conn: Connection, table: Table, last: int) -> None:
    if last < 1:
        return
    if _kind(conn) == "postgresql":
        query = "SELECT setval(pg_get_serial_sequence(:name, 'id'), :last)"
        conn.execute(text(query), {"name": table.name, "last": last})
    elif not conn.execute(select(table.c.id).where(table.c.id == last)).first():
        # A row that comes and goes moves the counter. On MySQL, ALTER TABLE would commit.
        blank = {each.name: 0 if isinstance(each.type, Integer) else "" for each in table.c if not each.nullable}
        insert(store, conn, table, [blank | {"id": last}])
        conn.execute(delete(table).where(table.c.id == last))
