"""PostgreSQL. Behind a pooler nothing here keeps session state, so that PgBouncer's transaction mode works."""

import selectors
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import ARRAY, BigInteger, ColumnElement, Connection, Engine, Integer, Table, Text, any_, literal, text

from tocsin._util.log import log
from tocsin.store.claiming.postgres import PostgreSQLClaiming
from tocsin.store.dialects import postgres_options
from tocsin.store.dialects.batches import Shape, Values, factored, on_conflict_update
from tocsin.store.dialects.postgres_prepared import FORGOTTEN, ON_REQUEST, execute_prepared, sqlstate
from tocsin.store.dialects.server import Place, Server
from tocsin.store.dialects.sql import driver_of, execute_raw, query

CHANNEL = "tocsin"
_MIGRATION_LOCK = 0x746F6373696E
_NUMBERS, _TEXTS = ARRAY(BigInteger, dimensions=1), ARRAY(Text, dimensions=1)


_LOCK_MARK = text(
    "INSERT INTO tocsin_marks (namespace, name) VALUES (:namespace, :name) "
    "ON CONFLICT (namespace, name) DO UPDATE SET name = excluded.name"
)
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', :payload)"
_BUSY = """SELECT pid, coalesce(extract(epoch FROM clock_timestamp() - query_start), 'Infinity'::float8)
    FROM pg_stat_activity WHERE usename = session_user AND datname = current_database()
        AND pid <> pg_backend_pid() AND left(coalesce(state, ''), 4) <> 'idle'"""
_PLACE = """SELECT CAST(current_database() AS text), CAST(CAST(to_regclass('tocsin_queue') AS oid) AS bigint),
    CASE WHEN NOT pg_is_in_recovery() THEN CAST(extract(epoch FROM pg_postmaster_start_time()) AS text) END"""
_STALE = "could not serialize access, as another transaction has stored that name since this one began"
_CHECK_LISTENER_SECONDS = 15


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


class PostgreSQL(Server):
    driver = "postgresql+psycopg"
    extra = "postgres"
    claiming = PostgreSQLClaiming()
    clock_sql = "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)"
    waiting_methods = ("wait",)

    read_options = staticmethod(postgres_options.read)
    defaults = staticmethod(postgres_options.defaults)
    connect = staticmethod(postgres_options.connect)
    describe = staticmethod(postgres_options.describe)
    find_tables_by_url = staticmethod(postgres_options.find_tables_by_url)

    def adopt(self, raw: Any) -> None:
        if raw.info.encoding != "utf-8":
            raw.execute("SET client_encoding = UTF8")
            raw.commit()

    def prepare(self, raw: Any) -> int | None:
        # A pooler makes up the process id that it reports, and loses prepared statements. Even without one few
        # are prepared, as most queries' kept plans would not suit every size of the queue.
        is_direct = raw.execute("SELECT pg_backend_pid()", prepare=False).fetchone()[0] == raw.info.backend_pid
        is_allowed = raw.prepare_threshold is not None  # a user's engine or URL may forbid it
        raw.prepare_threshold = ON_REQUEST if is_direct and is_allowed else None
        # Behind PgBouncer any connection may be handed notices, which psycopg would keep for ever.
        raw.add_notify_handler(_ignore)
        return raw.info.backend_pid if is_direct else None

    def unfitness(self, conn: Connection, *, is_new: bool) -> str | None:
        setting = driver_of(conn).info.parameter_status
        if (conn.dialect.server_version_info or ()) < (12,):
            return f"the server is PostgreSQL {setting('server_version')}, and Tocsin needs 12 or later"
        if is_new and conn.exec_driver_sql("SELECT current_schema()").scalar() is None:
            path = conn.exec_driver_sql("SHOW search_path").scalar()
            return f"there is no schema {path} that its user may use: create it, or grant USAGE on it"
        if (encoding := setting("server_encoding")) not in ("UTF8", None):
            why = f"its encoding is {encoding}, which cannot hold every text: use a database with ENCODING 'UTF8'"
            if is_new:
                return why
            log.warning("the store's database is used, but %s", why)
        return None

    def fileno(self, raw: Any) -> int:
        return int(raw.fileno())

    def busy_sessions(self, raw: Any) -> dict[int, float]:
        return {pid: float(seconds) for pid, seconds in query(raw, _BUSY)}

    def place(self, conn: Connection) -> Place:
        return Place(*conn.exec_driver_sql(_PLACE).one())

    def report_stale_snapshot(self, conn: Connection) -> None:
        conn.exec_driver_sql(f"DO $$ BEGIN RAISE serialization_failure USING MESSAGE = '{_STALE}'; END $$")

    def begin(self, conn: Connection, idle_limit: float) -> None:
        raw: Any = conn.connection.dbapi_connection
        raw.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL idle_in_transaction_session_timeout = {min(round(idle_limit * 1000), 2**31 - 1)}"
        )

    def is_contention(self, error: BaseException) -> bool:
        return sqlstate(error) in ("40001", "40P01", FORGOTTEN)

    def is_read_only(self, error: BaseException) -> bool:
        return sqlstate(error) == "25006"

    def lacks_resources(self, error: BaseException) -> bool:
        return sqlstate(error).startswith(("53", "58"))

    @contextmanager
    def migration_lock(self, conn: Connection) -> Iterator[None]:
        conn.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 60000")
        conn.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        yield

    def write(
        self, conn: Connection, table: Table, namespace: str, columns: Sequence[str], rows: Sequence[Values], mode: str
    ) -> list[int]:
        ids: list[int] = []
        execute = execute_prepared if mode == "number" and len(rows) == 1 else execute_raw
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

    def vacuum(self, conn: Connection, tables: Sequence[Table]) -> None:
        # Truncating would lock everyone out. For a user that does not own the tables, this does nothing.
        conn.exec_driver_sql(f"VACUUM (SKIP_LOCKED, TRUNCATE off) {', '.join(table.name for table in tables)}")

    def announce(self, conn: Connection, namespace: str, topics: str) -> None:
        execute_raw(conn, _NOTIFY, {"payload": f"{topics}:{namespace}"})

    def listen(self, engine: Engine, namespace: str, hear: Callable[[str], None], stop: threading.Event) -> None:
        with engine.connect() as conn, selectors.DefaultSelector() as selector:
            conn.detach()  # a listening connection must not go back to the pool
            raw: Any = conn.connection.dbapi_connection
            raw.execute(f"LISTEN {CHANNEL}")
            selector.register(raw.fileno(), selectors.EVENT_READ)
            checked_at = float("-inf")
            while not stop.is_set():
                if time.monotonic() - checked_at > _CHECK_LISTENER_SECONDS:
                    raw.execute("SELECT 1")  # or a connection that has gone silent would pass for a quiet one
                    checked_at = time.monotonic()
                    hear("work plan")
                # Not psycopg's `notifies`, which wakes ten times a second.
                if selector.select(timeout=1):
                    raw.pgconn.consume_input()
                while notice := raw.pgconn.notifies():
                    topics, _, to = notice.extra.decode(raw.info.encoding).partition(":")
                    if to == namespace:
                        hear(topics)
