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

from tocsin.rows import dumps
from tocsin.store import tables
from tocsin.store.dialects.base import (
    CARRIED,
    PROMOTED_AT_ONCE,
    Claim,
    Dialect,
    FastPath,
    Shape,
    Success,
    Values,
    claimable,
    claimed,
    factored,
    in_pyformat,
    on_conflict_update,
    plainly,
)

CHANNEL = "tocsin"
_MIGRATION_LOCK = 0x746F6373696E
_ON_REQUEST = 2**62  # a threshold for preparing statements that is never reached
_NUMBERS, _TEXTS = ARRAY(BigInteger, dimensions=1), ARRAY(Text, dimensions=1)
_RUN_COLUMNS = ", ".join(tables.STORED_FIELDS[tables.queue])

# The queue swings between empty and huge faster than its statistics follow. These settings leave the planner only
# the plan that is right at any size. The statements of one query form one transaction, so they end with it.
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;"


def _urgent(condition: str = "") -> str:
    return f"""ARRAY(
        SELECT id FROM json_array_elements_text(%(tasks)s) AS wanted(name), LATERAL (
            SELECT id, niceness, queue_at FROM tocsin_queue
            WHERE namespace = %(namespace)s AND task = wanted.name COLLATE "C"
                AND {claimable("%(owner)s", "%(due_by)s")} {condition}
            ORDER BY niceness, queue_at, id LIMIT %(limit)s FOR UPDATE SKIP LOCKED
        ) AS urgent ORDER BY niceness, queue_at, id LIMIT %(limit)s)"""


_CLAIM = f"""UPDATE tocsin_queue SET {claimed("%(owner)s", "%(token)s", "%(host)s", "%(now)s")}
    WHERE id = ANY({_urgent("AND bucket IS NULL")}) RETURNING {_RUN_COLUMNS}"""
_READY = f"SELECT {_RUN_COLUMNS} FROM tocsin_queue WHERE id = ANY({_urgent()})"
# Outcomes are looked up in a JSON object, not joined: a join can turn quadratic when the statistics are stale.
_SUCCEED = f"""WITH given AS MATERIALIZED (SELECT %(outcomes)s::jsonb AS by_id), gone AS (
        DELETE FROM tocsin_queue
        WHERE id = ANY(%(ids)s::bigint[]) AND cancelling = 0
            AND token = ((SELECT by_id FROM given) -> id::text ->> 0)::bigint
        RETURNING {CARRIED}, (SELECT by_id FROM given) -> id::text AS outcome)
    INSERT INTO tocsin_history ({CARRIED}, state, missed, finished_at, result)
    SELECT {CARRIED}, 'succeeded', 0, greatest((outcome ->> 1)::bigint, started_at), outcome ->> 2 FROM gone"""
_PROMOTE = f"""UPDATE tocsin_queue SET state = 'ready' WHERE id = ANY(ARRAY(
    SELECT id FROM tocsin_queue WHERE namespace = %(namespace)s AND state = 'timed' AND queue_at <= %(due_by)s
    ORDER BY queue_at LIMIT {PROMOTED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
_LOCK_MARK = text(
    "INSERT INTO tocsin_marks (namespace, name) VALUES (:namespace, :name) "
    "ON CONFLICT (namespace, name) DO UPDATE SET name = excluded.name"
)
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', :payload)"

_tasks_json = lru_cache(maxsize=16)(dumps)


def _by_index(conn: Connection, statement: str, parameters: Any) -> Any:
    """A cursor on the result of `statement`. Binding on the client lets several statements share a round trip."""
    from psycopg import ClientCursor

    raw: Any = conn.connection.dbapi_connection
    cursor = ClientCursor(raw).execute(_BY_INDEX + statement, parameters)
    while cursor.nextset():
        pass
    return cursor


def _prepared(conn: Connection, sql: str, parameters: Mapping[str, Any]) -> Any:
    """The server keeps the plan and the cursor how to send the parameters, but not on a caller's own connection."""
    pooled = conn.connection
    raw: Any = pooled.dbapi_connection
    if getattr(raw, "prepare_threshold", None) != _ON_REQUEST:
        return plainly(conn, sql, parameters)
    if sql not in pooled.info:
        pooled.info[sql] = raw.cursor()
    return pooled.info[sql].execute(in_pyformat(sql), parameters, prepare=True)


def _ignore(_notice: object) -> None:
    pass


def _parameters(namespace: str, claim: Claim) -> dict[str, object]:
    return claim._asdict() | {"namespace": namespace, "tasks": _tasks_json(claim.tasks)}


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


class _Fast(FastPath):
    def claim(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        statements = f"{_PROMOTE}; {_CLAIM}" if claim.promoting else _CLAIM
        return list(_by_index(conn, statements, _parameters(namespace, claim)).fetchall())

    def succeed(self, conn: Connection, successes: Sequence[Success]) -> int:
        outcomes = {success.id: success[1:] for success in successes}
        parameters = {"outcomes": dumps(outcomes), "ids": f"{{{','.join(map(str, outcomes))}}}"}
        return int(_by_index(conn, _SUCCEED, parameters).rowcount)


class PostgreSQL(Dialect):
    driver = "postgresql+psycopg"
    extra = "postgres"
    fast = _Fast()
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
        execute = _prepared if mode == "number" and len(rows) == 1 else plainly
        for shape, parameters, _ in factored(columns, rows):
            sql = _write_sql(table, tuple(columns), shape, mode, len(rows) > 1)
            cursor = execute(conn, sql, parameters | {"namespace": namespace})
            if mode == "number":
                ids += sorted(id for (id,) in cursor.fetchall())
        return ids

    def lock_mark(self, conn: Connection, namespace: str, name: str) -> None:
        conn.execute(_LOCK_MARK, {"namespace": namespace, "name": name})

    def ready(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        return list(_by_index(conn, _READY, _parameters(namespace, claim)).fetchall())

    def promote(self, conn: Connection, namespace: str, now: int) -> None:
        _by_index(conn, _PROMOTE, {"namespace": namespace, "due_by": now})

    def among(self, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
        return column == any_(literal([*values], _NUMBERS if isinstance(column.type, Integer) else _TEXTS))

    def note_growth(self, conn: Connection, table: Table) -> None:
        # Until autovacuum comes by, the planner takes the table for small, and reads all of it to find a few rows.
        conn.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {table.name}")

    def announce(self, conn: Connection, namespace: str, topics: str) -> None:
        plainly(conn, _NOTIFY, {"payload": f"{topics}:{namespace}"})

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
