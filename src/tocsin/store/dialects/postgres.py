"""PostgreSQL. Behind a pooler nothing here keeps session state, so that PgBouncer's transaction mode works."""

import selectors
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    ARRAY,
    URL,
    BigInteger,
    ColumnElement,
    Connection,
    Engine,
    Integer,
    Table,
    Text,
    any_,
    literal,
    text,
)

from tocsin.store.claiming.postgres import PostgreSQLClaiming
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.batches import Shape, Values, factored, on_conflict_update
from tocsin.store.dialects.sql import execute_raw, in_pyformat

CHANNEL = "tocsin"
_MIGRATION_LOCK = 0x746F6373696E
_ON_REQUEST = 2**62  # a threshold for preparing statements that is never reached
_NUMBERS, _TEXTS = ARRAY(BigInteger, dimensions=1), ARRAY(Text, dimensions=1)


_LOCK_MARK = text(
    "INSERT INTO tocsin_marks (namespace, name) VALUES (:namespace, :name) "
    "ON CONFLICT (namespace, name) DO UPDATE SET name = excluded.name"
)
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', :payload)"


def _prepared(conn: Connection, sql: str, parameters: Mapping[str, Any]) -> Any:
    """Prepared on the server, with a kept cursor that remembers the parameters' types. Only on our own connections."""
    pooled = conn.connection
    raw: Any = pooled.dbapi_connection
    if getattr(raw, "prepare_threshold", None) != _ON_REQUEST:
        return execute_raw(conn, sql, parameters)
    if sql not in pooled.info:
        pooled.info[sql] = raw.cursor()
    return pooled.info[sql].execute(in_pyformat(sql), parameters, prepare=True)


def _ignore(_notice: object) -> None:
    pass


@lru_cache(maxsize=512)
def _write_sql(table: Table, columns: tuple[str, ...], shape: Shape, mode: str, many: bool) -> str:
    values = [f":{name}" for name in shape.shared] + [
        f"(item ->> {index})::bigint" if isinstance(table.c[name].type, Integer) else f"item ->> {index}"
        for index, name in enumerate(shape.varying)
    ]
    source = "FROM jsonb_array_elements(CAST(CAST(:rows AS text) AS jsonb)) AS item"
    ending = {"insert": "", "number": "RETURNING id", "upsert": on_conflict_update(table, columns)}[mode]
    return (
        f"INSERT INTO {table.name} (namespace, {', '.join(shape.shared + shape.varying)}) "
        f"SELECT :namespace, {', '.join(values)} {source * many} {ending}"
    )


class PostgreSQL(Dialect):
    driver = "postgresql+psycopg"
    extra = "postgres"
    claiming = PostgreSQLClaiming()
    clock_sql = "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)"

    def connect_args(self, url: URL) -> dict[str, Any]:
        notice_dead_peers = {
            "connect_timeout": 10,
            "keepalives_idle": 10,
            "keepalives_interval": 3,
            "keepalives_count": 3,
            "tcp_user_timeout": 20_000,
        }
        return {key: value for key, value in notice_dead_peers.items() if key not in url.query}

    def prepare(self, raw: Any) -> None:
        # A pooler makes up the process id that it reports, and loses prepared statements. Even without one only
        # inserts ask to be prepared, as a query's kept plan would not suit every size of the queue.
        is_direct = raw.execute("SELECT pg_backend_pid()", prepare=False).fetchone()[0] == raw.info.backend_pid
        is_allowed = raw.prepare_threshold is not None  # a user's engine may forbid it
        raw.prepare_threshold = _ON_REQUEST if is_direct and is_allowed else None
        # Behind PgBouncer any connection may be handed notices, which psycopg would keep for ever.
        raw.add_notify_handler(_ignore)

    def begin(self, conn: Connection, idle_limit: float) -> None:
        raw: Any = conn.connection.dbapi_connection
        raw.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL idle_in_transaction_session_timeout = {min(round(idle_limit * 1000), 2**31 - 1)}"
        )

    def is_contention(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in ("40001", "40P01")

    @contextmanager
    def migration_lock(self, conn: Connection) -> Iterator[None]:
        conn.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 60000")
        conn.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        yield

    def write(
        self, conn: Connection, table: Table, namespace: str, columns: Sequence[str], rows: Sequence[Values], mode: str
    ) -> list[int]:
        ids: list[int] = []
        execute = _prepared if mode == "number" and len(rows) == 1 else execute_raw
        for shape, parameters, _ in factored(columns, rows):
            sql = _write_sql(table, tuple(columns), shape, mode, len(rows) > 1)
            cursor = execute(conn, sql, parameters | {"namespace": namespace})
            if mode == "number":
                ids += sorted(id for (id,) in cursor.fetchall())
        return ids

    def lock_mark(self, conn: Connection, namespace: str, name: str) -> None:
        conn.execute(_LOCK_MARK, {"namespace": namespace, "name": name})

    def among(self, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
        return column == any_(literal([*values], _NUMBERS if isinstance(column.type, Integer) else _TEXTS))

    def note_growth(self, conn: Connection, table: Table) -> None:
        # Until autovacuum comes by, the planner takes the table for small, and reads all of it to find a few rows.
        conn.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {table.name}")

    def announce(self, conn: Connection, namespace: str, topics: str) -> None:
        execute_raw(conn, _NOTIFY, {"payload": f"{topics}:{namespace}"})

    def listen(self, engine: Engine, namespace: str, hear: Callable[[str], None], stop: threading.Event) -> None:
        with engine.connect() as conn, selectors.DefaultSelector() as selector:
            conn.detach()  # a listening connection must not go back to the pool
            raw: Any = conn.connection.dbapi_connection
            raw.execute(f"LISTEN {CHANNEL}")
            selector.register(raw.fileno(), selectors.EVENT_READ)
            hear("work plan")
            while not stop.is_set():
                # Not psycopg's `notifies`, which wakes ten times a second.
                if selector.select(timeout=1):
                    raw.pgconn.consume_input()
                while notice := raw.pgconn.notifies():
                    topics, _, to = notice.extra.decode(raw.info.encoding).partition(":")
                    if to == namespace:
                        hear(topics)
