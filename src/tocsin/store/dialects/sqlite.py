"""SQLite. Its driver gives up the GIL at every row, so batches travel as one JSON value each way."""

import json
import sqlite3
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Engine,
    Label,
    Select,
    Table,
    bindparam,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import sqlite

from tocsin.model.rows import dumps
from tocsin.store.claiming.sqlite import SQLiteClaiming
from tocsin.store.dialects.base import Dialect, Query
from tocsin.store.dialects.batches import Shape, Values, factored, on_conflict_update
from tocsin.store.dialects.sql import driver_of, execute_raw

OLDEST = (3, 33)  # for UPDATE … FROM. Before 3.31, the JSON functions also corrupt characters such as emoji
_VALUE: Select[Any] = select(literal_column("value"))


@lru_cache(maxsize=512)
def _write_sql(table: Table, columns: tuple[str, ...], shape: Shape, mode: str, many: bool) -> str:
    values = [f":{name}" for name in shape.shared]
    values += [f"json_extract(value, '$[{index}]')" for index in range(len(shape.varying))]
    return (
        f"INSERT INTO {table.name} (namespace, {', '.join(shape.shared + shape.varying)}) "
        f"SELECT :namespace, {', '.join(values)} {'FROM json_each(:rows)' * many} "
        f"WHERE true {on_conflict_update(table, columns) if mode == 'upsert' else ''}"
    )


@lru_cache(maxsize=512)
def _as_json(names: tuple[str, ...]) -> Select[Any]:
    return select(literal_column(f"json_group_array(json_array({', '.join(names)}))"))


def _in_one_value(query: Query) -> Select[Any]:
    found, columns = query.subquery(), query.selected_columns
    # Asking the subquery for its columns takes longer than most queries, so name them where that is possible.
    names = tuple(column.name for column in columns if isinstance(column, Column | Label))
    if len(set(names)) == len(columns):
        return _as_json(names).select_from(found)
    return select(func.json_group_array(func.json_array(*found.c)))


def _among(column: ColumnElement[Any], document: object) -> ColumnElement[bool]:
    # With a parameter for each value, every connection would keep a large statement for each length of list.
    return column.in_(_VALUE.select_from(func.json_each(document)))


@cache
def _among_values(query: Query, column: Column[Any]) -> Query:
    return query.where(_among(column, bindparam("values")))


@cache
def _compiled(query: Query) -> tuple[str, dict[str, Any]]:
    """Its SQL, and the parameters that it has values for."""
    compiled = _in_one_value(query).compile(dialect=sqlite.dialect(paramstyle="named"))
    return str(compiled), dict(compiled.params)


def _primary_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class SQLite(Dialect):
    driver = "sqlite+pysqlite"
    claiming = SQLiteClaiming()
    one_writer = True

    def prepare(self, raw: Any) -> None:
        raw.text_factory = str  # the hooks of a user's engine may have set another
        # The built-in busy handler backs off until it starves a process; the store's own short retry is fair.
        raw.execute("PRAGMA busy_timeout = 0")
        raw.execute("PRAGMA journal_mode = WAL")
        raw.execute("PRAGMA synchronous = FULL")

    def unfitness(self, conn: Connection, *, is_new: bool) -> str | None:
        if sqlite3.sqlite_version_info < OLDEST:
            return f"this Python has SQLite {sqlite3.sqlite_version}, and Tocsin needs {OLDEST[0]}.{OLDEST[1]} or later"
        try:
            driver_of(conn).execute("SELECT json_array()").fetchall()
        except sqlite3.OperationalError as error:
            if "no such function" not in str(error):
                raise
            return "this Python's SQLite was built without the JSON functions"
        return None

    def begin(self, conn: Connection, idle_limit: float) -> None:
        driver_of(conn).execute("BEGIN IMMEDIATE")

    def is_contention(self, error: BaseException) -> bool:
        return _primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def is_read_only(self, error: BaseException) -> bool:
        return _primary_code(error) == sqlite3.SQLITE_READONLY

    def lacks_resources(self, error: BaseException) -> bool:
        return _primary_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)

    def migration_lock(self, conn: Connection) -> AbstractContextManager[object]:
        return nullcontext()

    def write(
        self, conn: Connection, table: Table, namespace: str, columns: Sequence[str], rows: Sequence[Values], mode: str
    ) -> list[int]:
        ids: list[int] = []
        for shape, parameters, count in factored(columns, rows):
            sql = _write_sql(table, tuple(columns), shape, mode, len(rows) > 1)
            last = execute_raw(conn, sql, parameters | {"namespace": namespace}).lastrowid
            if mode == "number":
                ids += range(last - count + 1, last + 1)
        return ids

    def lock_mark(self, conn: Connection, namespace: str, name: str) -> None:
        conn.exec_driver_sql("INSERT OR IGNORE INTO tocsin_marks (namespace, name) VALUES (?, ?)", (namespace, name))

    def among(self, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
        return _among(column, dumps(values))

    def rows(self, conn: Connection, query: Query) -> Sequence[Values]:
        return list(json.loads(conn.execute(_in_one_value(query)).scalar_one()))

    def kept_rows(self, conn: Connection, query: Query, parameters: Mapping[str, object]) -> Sequence[Values]:
        sql, constants = _compiled(query)
        return list(json.loads(execute_raw(conn, sql, {**constants, **parameters}).fetchall()[0][0]))

    def kept_rows_among(
        self,
        conn: Connection,
        query: Query,
        parameters: Mapping[str, object],
        column: Column[Any],
        values: Sequence[Any],
    ) -> Sequence[Values]:
        return self.kept_rows(conn, _among_values(query, column), {**parameters, "values": dumps(values)})

    def abort(self, raw: Any) -> None:
        raw.interrupt()
        # Without this, whatever the handler ran next would be committed on its own.
        with suppress(sqlite3.OperationalError):
            raw.execute("PRAGMA query_only = ON")
        raw.execute("PRAGMA query_only = ON")
        raw.rollback()

    def listen(self, engine: Engine, namespace: str, hear: Callable[[str], None], stop: threading.Event) -> None:
        with engine.connect() as conn:
            seen, pause = None, 0.1
            while not stop.wait(pause):
                version = driver_of(conn).execute("PRAGMA data_version").fetchall()
                # Changes come in clusters, so look often after one and seldom while there are none.
                pause = 0.01 if version != seen else min(pause * 1.5, 0.1)
                if version != seen:
                    hear("work plan")
                seen = version
