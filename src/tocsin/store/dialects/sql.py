"""The cheap way to send a statement."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, text


def execute_raw(conn: Connection, sql: str, parameters: Mapping[str, Any]) -> Any:
    """The driver's cursor on a statement with `:named` parameters, at a fraction of SQLAlchemy's cost for a call."""
    if conn.dialect.is_async or conn.dialect.driver not in ("pysqlite", "psycopg", "pymysql"):  # a caller's own
        return conn.execute(text(sql), parameters)
    cursor = conn.connection.dbapi_connection.cursor()  # type: ignore[union-attr]
    cursor.execute(sql if conn.dialect.name == "sqlite" else in_pyformat(sql), parameters)
    return cursor


@lru_cache(maxsize=512)
def in_pyformat(sql: str) -> str:
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", sql)


def driver_of(conn: Connection) -> Any:
    return conn.connection.dbapi_connection
