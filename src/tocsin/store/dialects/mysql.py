"""MySQL 8+ and MariaDB 10.6+."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, ColumnElement, Connection, Table, false, or_

from tocsin.errors import StoreError
from tocsin.store.claiming.mysql import MySQLClaiming
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.batches import Values, batches, factor

_LONGEST_LIST = 900
_LOCK_WAIT_TIMEOUT, _DEADLOCK = 1205, 1213


class MySQL(Dialect):
    driver = "mysql+pymysql"
    extra = "mysql"
    claiming = MySQLClaiming()
    mixes_snapshots = True  # in REPEATABLE READ, its default
    poll_seconds = 0.25  # it gives no hints
    clock_sql = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

    def connect_args(self, url: URL) -> dict[str, Any]:
        notice_dead_peers = {"connect_timeout": 10, "read_timeout": 70, "write_timeout": 70}
        return {key: value for key, value in notice_dead_peers.items() if key not in url.query} | {"charset": "utf8mb4"}

    def prepare(self, raw: Any) -> None:
        with raw.cursor() as cursor:
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def begin(self, conn: Connection, idle_limit: float) -> None:
        if conn.info.get("idle_limit") != idle_limit:
            # MySQL has no limit for idle transactions alone. Its pooled connections are pinged before use anyway.
            limit = "idle_transaction_timeout" if getattr(conn.dialect, "is_mariadb", False) else "wait_timeout"
            conn.exec_driver_sql(f"SET SESSION {limit} = {min(math.ceil(idle_limit), 31_536_000)}")
            conn.info["idle_limit"] = idle_limit
        conn.exec_driver_sql("BEGIN")

    def is_contention(self, error: BaseException) -> bool:
        return bool(error.args) and error.args[0] in (_LOCK_WAIT_TIMEOUT, _DEADLOCK)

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
        # MariaDB turns a list of a thousand into a join, which may read and lock the whole table.
        starts = range(0, len(values), _LONGEST_LIST)
        return or_(false(), *(column.in_(values[start : start + _LONGEST_LIST]) for start in starts))

    def lock_mark(self, conn: Connection, namespace: str, name: str) -> None:
        conn.exec_driver_sql(
            "INSERT INTO tocsin_marks (namespace, name) VALUES (%s, %s) ON DUPLICATE KEY UPDATE name = name",
            (namespace, name),
        )
