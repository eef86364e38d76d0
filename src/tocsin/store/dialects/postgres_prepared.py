"""Prepared statements on PostgreSQL. Only our own connections have any, and only if no pooler is in between."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection

from tocsin.store.dialects.sql import PARAMETER, driver_of, execute_raw, in_pyformat

ON_REQUEST = 2**62  # a threshold for preparing statements that is never reached
FORGOTTEN = "26000"  # the error once the driver, on a rollback, has dropped all that were prepared
_CALLS = "tocsin_calls"


def _may_prepare(conn: Connection) -> bool:
    return getattr(driver_of(conn), "prepare_threshold", None) == ON_REQUEST


def execute_prepared(conn: Connection, sql: str, parameters: Mapping[str, Any]) -> Any:
    """As `execute_raw`, with a kept cursor that remembers the parameters' types."""
    if not _may_prepare(conn):
        return execute_raw(conn, sql, parameters)
    if sql not in conn.info:
        conn.info[sql] = driver_of(conn).cursor()
    return conn.info[sql].execute(in_pyformat(sql), parameters, prepare=True)


def by_name(conn: Connection, name: str, sql: str) -> str:
    """What to send in place of `sql`. Unlike the driver's prepared statements, it can share a query with others."""
    if not _may_prepare(conn):
        return sql
    calls: dict[str, str] = conn.info.setdefault(_CALLS, {})
    if name not in calls:
        names = [*dict.fromkeys(PARAMETER.findall(sql))]
        numbered = PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql)
        driver_of(conn).execute(f"PREPARE tocsin_{name} AS {numbered}")
        calls[name] = f"EXECUTE tocsin_{name}({', '.join(f':{each}' for each in names)})"
    return calls[name]


def sqlstate(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""  # the second is psycopg2's


def note_error(conn: Connection, error: Exception) -> None:
    if sqlstate(error) == FORGOTTEN:
        conn.invalidate()  # which of them it has now is not known
