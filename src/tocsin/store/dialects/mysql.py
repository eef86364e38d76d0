"""MySQL 8+ and MariaDB 10.6+."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, false, or_

from tocsin.errors import StoreError
from tocsin.store.claiming.mysql import MySQLClaiming, short_lists
from tocsin.store.dialects import mysql_options
from tocsin.store.dialects.batches import Values, batches, factor
from tocsin.store.dialects.server import Place, Server
from tocsin.store.dialects.sql import query

_CHANGED_SINCE_SNAPSHOT, _LOCK_WAIT_TIMEOUT, _DEADLOCK = 1020, 1205, 1213
_READ_ONLY = (1290, 1792, 1836)  # by the server's option, the session's, or the mode of InnoDB
_NO_DISK = (3, 1021, 1026, 1030, 1114, 1180)  # for a file, a table, the storage engine or a commit
_NO_MEMORY = (1037, 1041, 1206)


def _dotted(version: Sequence[object]) -> str:
    return ".".join(map(str, version))


class MySQL(Server):
    driver = "mysql+pymysql"
    extra = "mysql"
    claiming = MySQLClaiming()
    mixes_snapshots = True  # in REPEATABLE READ, its default
    locks_index_first = True
    poll_seconds = 0.25  # it gives no hints
    clock_sql = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    waiting_methods = ("query", "commit", "rollback", "ping", "autocommit")

    read_options = staticmethod(mysql_options.read)
    defaults = staticmethod(mysql_options.defaults)
    connect = staticmethod(mysql_options.connect)
    describe = staticmethod(mysql_options.describe)

    def adopt(self, raw: Any) -> None:
        if raw.charset != "utf8mb4":
            raw.set_character_set("utf8mb4")

    def prepare(self, raw: Any) -> int | None:
        query(raw, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        [(session,)] = query(raw, "SELECT CONNECTION_ID()")
        return session if session == raw.thread_id() else None

    def unfitness(self, conn: Connection, *, is_new: bool) -> str | None:
        name, oldest = ("MariaDB", (10, 6)) if getattr(conn.dialect, "is_mariadb", False) else ("MySQL", (8, 0))
        if (version := (conn.dialect.server_version_info or ())[:2]) < oldest:
            return f"the server is {name} {_dotted(version)}, and Tocsin needs {_dotted(oldest)} or later"
        return None

    def fileno(self, raw: Any) -> int:
        return int(raw._sock.fileno())  # noqa: SLF001 - PyMySQL has no public way to its socket

    def busy_sessions(self, raw: Any) -> dict[int, float]:
        busy = "SELECT id, time FROM information_schema.processlist WHERE command = 'Query' AND id <> CONNECTION_ID()"
        return {session: seconds + 1 for session, seconds in query(raw, busy)}  # they are rounded down

    def place(self, conn: Connection) -> Place:
        names = "'hostname', 'port', 'read_only', 'innodb_read_only', 'wsrep_on', 'group_replication_group_name'"
        rows = conn.exec_driver_sql(f"SHOW VARIABLES WHERE Variable_name IN ({names})")
        found = {row[0]: row[1] for row in rows}
        server = f"{found.pop('hostname', '')}:{found.pop('port', '')}"
        is_one_of_many = any(value not in ("OFF", "", None) for value in found.values())
        return Place(conn.exec_driver_sql("SELECT DATABASE()").scalar(), None, None if is_one_of_many else server)

    @contextmanager
    def carrying_any_text(self, conn: Connection) -> Iterator[None]:
        # With `utf8`, which stops at three bytes, the driver sends an emoji and the server may store question marks.
        if "tocsin_names" not in conn.info:
            names = conn.exec_driver_sql("SELECT @@character_set_client, @@collation_connection").one()
            conn.info["tocsin_names"] = tuple(names) if names[0] in ("utf8", "utf8mb3") else None
        if theirs := conn.info["tocsin_names"]:
            conn.exec_driver_sql("SET NAMES utf8mb4")
        try:
            yield
        finally:
            if theirs and not conn.invalidated:
                conn.exec_driver_sql("SET NAMES %s COLLATE %s", theirs)

    def begin(self, conn: Connection, idle_limit: float) -> None:
        if conn.info.get("idle_limit") != idle_limit:
            # MySQL has no limit for idle transactions alone. Its pooled connections are pinged before use anyway.
            limit = "idle_transaction_timeout" if getattr(conn.dialect, "is_mariadb", False) else "wait_timeout"
            conn.exec_driver_sql(f"SET SESSION {limit} = {min(math.ceil(idle_limit), 31_536_000)}")
            conn.info["idle_limit"] = idle_limit
        conn.exec_driver_sql("BEGIN")

    def is_contention(self, error: BaseException) -> bool:
        return bool(error.args) and error.args[0] in (_CHANGED_SINCE_SNAPSHOT, _LOCK_WAIT_TIMEOUT, _DEADLOCK)

    def is_read_only(self, error: BaseException) -> bool:
        return bool(error.args) and error.args[0] in _READ_ONLY

    def lacks_resources(self, error: BaseException) -> bool:
        return bool(error.args) and error.args[0] in (*_NO_DISK, *_NO_MEMORY)

    @contextmanager
    def migration_lock(self, conn: Connection) -> Iterator[None]:
        name = "CONCAT('tocsin:', LEFT(DATABASE(), 57))"
        if conn.exec_driver_sql(f"SELECT GET_LOCK({name}, 60)").scalar() != 1:
            raise StoreError("another process has been migrating the store for over a minute")
        try:
            yield
            conn.exec_driver_sql("COMMIT")
        finally:
            if not conn.invalidated:
                conn.exec_driver_sql(f"SELECT RELEASE_LOCK({name})")

    def write(
        self, conn: Connection, table: Table, namespace: str, columns: Sequence[str], rows: Sequence[Values], mode: str
    ) -> list[int]:
        changes = ", ".join(f"{name} = VALUES({name})" for name in columns if not table.c[name].primary_key)
        ending = f"ON DUPLICATE KEY UPDATE {changes}" if mode == "upsert" else ""
        step = 1
        if mode == "number" and len(rows) > 1:
            step = conn.exec_driver_sql("SELECT @@auto_increment_increment").scalar_one()
        ids: list[int] = []
        for piece, _ in batches(rows):
            # The driver escapes a named parameter once, however often it is used.
            shared, varying = factor(columns, piece)
            shared["namespace"] = namespace
            row = ", ".join([f"%({name})s" for name in shared] + [f"%({name}_#)s" for name in varying])
            values = ", ".join(f"({row.replace('#', str(index))})" for index in range(len(piece)))
            result = conn.exec_driver_sql(
                f"INSERT INTO {table.name} ({', '.join([*shared, *varying])}) VALUES {values} {ending}",
                shared | {f"{name}_{i}": value for name, each in varying.items() for i, value in enumerate(each)},
            )
            if mode == "number":
                # InnoDB reserves the ids of an INSERT whose row count it knows in one piece, and reports the first.
                ids += range(result.lastrowid, result.lastrowid + step * len(piece), step)
        return ids

    def among(self, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
        return or_(false(), *map(column.in_, short_lists(values)))

    def lock_mark(self, conn: Connection, namespace: str, name: str) -> None:
        conn.exec_driver_sql(
            "INSERT INTO tocsin_marks (namespace, name) VALUES (%s, %s) ON DUPLICATE KEY UPDATE name = name",
            (namespace, name),
        )
