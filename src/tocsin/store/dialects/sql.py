"""The cheap way to send a statement."""

import re
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, text
from sqlalchemy.exc import SQLAlchemyError

PARAMETER = re.compile(r"(?<![:\w]):(\w+)")


def execute_raw(conn: Connection, sql: str, parameters: Mapping[str, Any]) -> Any:
    """The driver's cursor on a statement with `:named` parameters, at a fraction of SQLAlchemy's cost for a call."""
    if conn.dialect.is_async or conn.dialect.driver not in ("pysqlite", "psycopg", "pymysql"):  # a caller's own
        return conn.execute(text(sql), parameters)
    cursor = conn.connection.dbapi_connection.cursor()  # type: ignore[union-attr]
    cursor.execute(sql if conn.dialect.name == "sqlite" else in_pyformat(sql), parameters)
    return cursor


@lru_cache(maxsize=512)
def in_pyformat(sql: str) -> str:
    return PARAMETER.sub(r"%(\1)s", sql)


def driver_of(conn: Connection) -> Any:
    return conn.connection.dbapi_connection


def query(raw: Any, sql: str) -> list[Any]:
    """The rows of a statement on a connection of any driver."""
    with closing(raw.cursor()) as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall()) if cursor.description else []


def errors_of(conn: Connection) -> tuple[type[Exception], ...]:
    """What a failing database raises. A caller's plain connection may be of another driver than the dialect's."""
    usual = conn.dialect.loaded_dbapi.Error
    return (
        SQLAlchemyError,
        usual,
        usual if conn.closed or conn.invalidated else getattr(driver_of(conn), "Error", usual),
    )
