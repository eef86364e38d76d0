"""`connection=` with a driver's own connection, which is lent to SQLAlchemy for the length of each call."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, NullPool

from tocsin.model.rows import AuditRow
from tocsin.store.host_transaction import Action, OnConnection

T = TypeVar("T")
OnCommit = Callable[[Action, AuditRow | None], None]

_infos: "WeakKeyDictionary[object, dict[str, Any]]" = WeakKeyDictionary()  # `Connection.info`, kept between calls


class Driver(NamedTuple):
    kind: str
    module: str
    connection_class: str
    cursor: Callable[[Any], Any]  # one that gives tuples, whatever the connection's own factories do


def _sqlite_cursor(raw: Any) -> Any:
    cursor = raw.cursor()
    cursor.row_factory = None
    return cursor


def _psycopg_cursor(raw: Any) -> Any:
    import psycopg

    binds_on_client = issubclass(raw.cursor_factory, psycopg.ClientCursor)  # as some poolers need
    return (psycopg.ClientCursor if binds_on_client else psycopg.Cursor)(raw, row_factory=psycopg.rows.tuple_row)


DRIVERS = (
    Driver("sqlite", "sqlite3", "Connection", _sqlite_cursor),
    Driver("postgresql", "psycopg", "Connection", _psycopg_cursor),
    Driver(
        "postgresql", "psycopg2.extensions", "connection", lambda raw: import_module("psycopg2.extensions").cursor(raw)
    ),
    Driver("mysql", "pymysql.connections", "Connection", lambda raw: import_module("pymysql.cursors").Cursor(raw)),
    Driver("mysql", "MySQLdb.connections", "Connection", lambda raw: import_module("MySQLdb.cursors").Cursor(raw)),
)


def driver_for(connection: object) -> Driver | None:
    for driver in DRIVERS:
        if isinstance(connection, getattr(sys.modules.get(driver.module), driver.connection_class, ())):
            return driver
    return None


def as_connection(raw: Any, engine: Engine) -> Connection:
    driver = driver_for(raw)
    assert driver is not None
    lent: Any = _Lent(raw, driver)
    conn = Connection(engine, NullPool(lambda: lent).connect())
    if driver.kind == "sqlite" and engine.dialect.server_version_info is None:
        engine.dialect.initialize(conn)  # it has made no connection of its own yet, and a migration needs the version
    return conn


class OnPlainConnection(OnConnection):
    """Our own engine's dialect writes the statements, as the drivers of one database take the same parameters.

    No driver tells of its commits, so `on_commit` comes from whoever can learn of them.
    """

    def __init__(self, raw: Any, engine: Engine, on_commit: OnCommit) -> None:
        self._raw, self._engine, self._on_commit = raw, engine, on_commit

    def execute(self, statements: Callable[[Connection], T]) -> T:
        info: dict[str, Any] = {}
        with suppress(TypeError):  # sqlite3 allows no weak reference
            info = _infos.setdefault(self._raw, info)
        with as_connection(self._raw, self._engine) as self._conn:
            self._conn.info.update(info)
            result = statements(self._conn)
            info.update(self._conn.info)
            return result

    def on_commit(self, action: Action, entry: AuditRow | None) -> None:
        self._on_commit(action, entry)


class _Lent:
    """The connection, less every way to end its transaction."""

    def __init__(self, raw: Any, driver: Driver) -> None:
        vars(self).update(_raw=raw, _driver=driver)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._raw, name, value)

    def cursor(self) -> Any:
        return self._driver.cursor(self._raw)

    def close(self) -> None:
        pass

    commit = rollback = close
