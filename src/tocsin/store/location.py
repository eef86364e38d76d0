"""From what a user gives as `store` to pools of connections."""

import sqlite3
import time
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, QueuePool, create_engine, event
from sqlalchemy.exc import ArgumentError, DisconnectionError

from tocsin._util.extras import needs_extra
from tocsin.errors import BadInput, unknown
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.mysql import MySQL
from tocsin.store.dialects.postgres import PostgreSQL
from tocsin.store.dialects.sqlite import SQLite
from tocsin.store.urls import EXAMPLES, parse_store_url

_DIALECTS: dict[str, Dialect] = {
    "sqlite": SQLite(),
    "postgresql": PostgreSQL(),
    "postgres": PostgreSQL(),
    "mysql": MySQL(),
    "mariadb": MySQL(),
}
_STORE = "tocsin_store"  # on a connection that is known to reach it
_OF_ASYNC_DRIVERS = ("async_fallback", "prepared_statement_cache_size", "statement_cache_size")
_PING_AFTER_SECONDS = 0.9  # under the one second after which MySQL may have dropped an idle connection


class Location:
    """Where the store is. Making one does no I/O."""

    def __init__(self, store: object) -> None:
        url = parse_store_url(store)
        kind = url.drivername.lower().partition("+")[0]
        if kind not in _DIALECTS:
            raise BadInput(f"bad store URL: {unknown('database', kind, _DIALECTS)}")
        if "@" in (url.host or ""):
            raise BadInput("bad store URL: write an @ in the password as %40")
        self.dialect = _DIALECTS[kind]
        self.in_memory = kind == "sqlite" and url.database in (None, "", ":memory:")
        if kind == "sqlite" and url.host:
            raise BadInput(
                f"bad store URL 'sqlite://{url.host}': a file takes three slashes, as in sqlite:///tocsin.db"
            )
        if kind in ("mysql", "mariadb") and not url.database:
            raise BadInput(f"bad store URL: it names no database; {EXAMPLES}")
        self.path = None
        if kind == "sqlite" and not self.in_memory and "uri" not in url.query:
            # Absolute, so that a later change of directory does not move the store.
            self.path = Path(url.database or "").expanduser().absolute()
            url = url.set(database=str(self.path))
        if "ssl" in url.query and kind.startswith("postgres"):  # asyncpg's spelling
            url = url.update_query_dict({"sslmode": str(url.query["ssl"])}).difference_update_query(["ssl"])
        self.url = url.set(drivername=self.dialect.driver).difference_update_query(_OF_ASYNC_DRIVERS)
        self.name = "memory" if self.in_memory else url.set(drivername=kind, query={}).render_as_string()
        self._secrets = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        self._identity = uuid.uuid4()
        self._connect: Callable[[], Any] | None = None
        if self.in_memory:
            self._connect = self._memory()
        elif (
            isinstance(store, Engine)
            and store.driver == self.dialect.driver.partition("+")[2]
            and not store.dialect.is_async
        ):
            self._connect = lambda: _borrow(store)

    def scrub(self, message: str) -> str:
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return message

    def check_joined(self, conn: Connection) -> None:
        """Refuse a caller's connection to another database, where no worker would ever find what is stored."""
        kind = conn.dialect.name
        if _DIALECTS.get(kind) is None or _DIALECTS[kind].driver != self.dialect.driver:
            raise BadInput(f"connection= is to {kind}, but the store is {self.name}")
        if conn.info.get(_STORE) == self._identity or not (self.in_memory or self.path):
            return
        file = conn.exec_driver_sql("PRAGMA database_list").all()[0].file
        if not file:
            raise BadInput("connection= is to a database in memory, which a scheduler cannot share: use a file")
        if not (self.path and Path(file).resolve() == self.path.resolve()):
            hint = ": in a test, give the connection's database to sandbox(app, store=…)" * self.in_memory
            raise BadInput(f"connection= is to {file}, but the store is {self.name}{hint}")
        conn.info[_STORE] = self._identity

    def pool(self) -> Engine:
        """Connections in autocommit, on which the dialect starts transactions itself."""
        connecting = {"creator": self._connect} if self._connect else {}
        try:
            with needs_extra(self.dialect.extra or "", f"the store {self.name}"):
                engine = create_engine(
                    self.url,
                    connect_args=self.dialect.connect_args(self.url),
                    isolation_level="AUTOCOMMIT",
                    hide_parameters=True,
                    poolclass=QueuePool,
                    pool_size=5,
                    max_overflow=15,
                    pool_use_lifo=True,
                    pool_reset_on_return=None,
                    **connecting,
                )
        except (ArgumentError, TypeError, ValueError) as error:
            raise BadInput(f"bad store URL {self.name}: {self.scrub(str(error))}") from None
        event.listen(engine, "connect", self._prepare)
        if self.dialect.clock_sql:
            _ping_when_idle(engine)
        return engine

    def _prepare(self, raw: Any, record: Any) -> None:
        record.info[_STORE] = self._identity
        self.dialect.prepare(raw)

    def _memory(self) -> Callable[[], Any]:
        name, kept = f"file:/tocsin-{uuid.uuid4().hex}?vfs=memdb", list[sqlite3.Connection]()
        weakref.finalize(self, lambda: kept[0].close() if kept else None)

        def connect() -> sqlite3.Connection:
            if not kept:  # the database lasts as long as one connection to it does
                kept.append(sqlite3.connect(name, uri=True, check_same_thread=False))
            return sqlite3.connect(name, uri=True, check_same_thread=False)

        return connect


def _borrow(engine: Engine) -> Any:
    """A connection made the host's way but kept in our pool, so that a busy application cannot starve a lease."""
    pooled: Any = engine.raw_connection()
    raw = pooled.dbapi_connection
    pooled.detach()
    pooled.dbapi_connection = None  # or collecting the wrapper would roll back and close what is now ours
    raw.rollback()
    return raw


def _ping_when_idle(engine: Engine) -> None:
    """A connection that the server has dropped is replaced unseen, at no cost to one in steady use."""
    dialect = engine.dialect

    @event.listens_for(engine, "checkout")
    def ping(raw: Any, record: Any, _proxy: Any) -> None:
        before, record.info["taken_at"] = record.info.get("taken_at", float("inf")), time.monotonic()
        if time.monotonic() - before > _PING_AFTER_SECONDS:
            try:
                dialect.do_ping(raw)
            except dialect.loaded_dbapi.Error as error:
                raise DisconnectionError from error
