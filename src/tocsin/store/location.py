"""From what a user gives as `store` to connections."""

import sqlite3
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import Engine

from tocsin._util.log import log
from tocsin.errors import BadInput, unknown
from tocsin.store import engines
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.mysql import MySQL
from tocsin.store.dialects.postgres import PostgreSQL
from tocsin.store.dialects.server import Options, Server
from tocsin.store.dialects.sqlite import SQLite
from tocsin.store.framework import Framework
from tocsin.store.urls import EXAMPLES, name_of, parse_store_url

DIALECTS: dict[str, Dialect] = {
    "sqlite": SQLite(),
    "postgresql": PostgreSQL(),
    "postgres": PostgreSQL(),
    "mysql": MySQL(),
    "mariadb": MySQL(),
}
_SQLITE_OPTIONS = {"timeout", "isolation_level", "detect_types", "check_same_thread", "cached_statements"}


class Location:
    """Where the store is. Making one does no I/O. `options` stands in for an engine that another process has."""

    def __init__(self, store: object, options: Callable[[], Options] | None = None) -> None:
        url = parse_store_url(store)
        kind, _, driver = url.drivername.lower().partition("+")
        if kind not in DIALECTS:
            raise BadInput(f"bad store URL: {unknown('database', kind, DIALECTS)}")
        if "@" in (url.host or ""):
            raise BadInput("bad store URL: write an @ in the password as %40")
        if driver == "pysqlcipher":
            raise BadInput("bad store: Tocsin cannot use SQLCipher, and would write the file unencrypted")
        self.dialect = DIALECTS[kind]
        self.in_memory = kind == "sqlite" and url.database in (None, "", ":memory:")
        # Connections can share `memdb` from 3.36. Before that there is only the shared cache, which some builds omit.
        self.has_shared_cache = self.in_memory and sqlite3.sqlite_version_info < (3, 36)
        engine = getattr(store, "sync_engine", store)
        self._engine = engine if isinstance(engine, Engine) else None
        self.framework = store if isinstance(store, Framework) else None
        # Whether `url` may not tell the whole way to the server.
        self.has_engine = isinstance(self.dialect, Server) and bool(self._engine or self.framework or options)
        if kind == "sqlite" and url.host:
            raise BadInput(
                f"bad store URL 'sqlite://{url.host}': a file takes three slashes, as in sqlite:///tocsin.db"
            )
        if kind in ("mysql", "mariadb") and not url.database and not self.has_engine:
            raise BadInput(f"bad store URL: it names no database; {EXAMPLES}")
        self.path = None
        ignored = url.query.keys() - _SQLITE_OPTIONS if kind == "sqlite" and "uri" not in url.query else ()
        self.warnings = [unknown("option", name, _SQLITE_OPTIONS) for name in ignored]  # 1.0 did not refuse them
        url = url.difference_update_query(ignored)
        if kind == "sqlite" and not self.in_memory and "uri" not in url.query:
            # Absolute, so that a later change of directory does not move the store.
            self.path = Path(url.database or "").expanduser().absolute()
            url = url.set(database=str(self.path))
        self.url = url.set(drivername=self.dialect.driver)
        self.name = "memory" if self.in_memory else name_of(url.set(drivername=kind))
        self.identity = uuid.uuid4()
        self.secrets: set[str] = set()
        self._note_secrets({"password": url.password} | dict(url.query))
        self._options = options
        self._as_in_1_0: Options | None = None
        self._kept: list[sqlite3.Connection] = []  # a database in memory lasts as long as one connection to it does
        weakref.finalize(self, _close_all, self._kept)

    def scrub(self, message: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            message = message.replace(secret, "***")
        return message

    def connect(self, arguments: Options, timeout: int) -> Any:
        """A connection of our own driver. `arguments` are those that SQLAlchemy reads from `url`."""
        if self.in_memory:
            return self._connect_in_memory()
        if self._engine and self._has_our_driver:
            return engines.borrow(self._engine, self.dialect, timeout)
        if not isinstance(self.dialect, Server):
            arguments = arguments | {"check_same_thread": False}
            return sqlite3.connect(**arguments)
        options = self.engine_options(timeout) if self.has_engine else self.dialect.read_options(arguments, strict=True)
        return self.dialect.connect(options, timeout)

    def engine_options(self, timeout: int = 10) -> Options:
        """How our driver connects as the user's engine would. They are read afresh, as a password may be a token."""
        if self._options:
            return self._note_secrets(self._options())
        assert isinstance(self.dialect, Server)
        if self.framework:
            return self._note_secrets(self.dialect.read_options(self.framework.options(), strict=False))
        assert self._engine
        options = self._note_secrets(engines.options_of(self._engine, self.dialect, timeout))
        if self._as_in_1_0 is None and not self._has_our_driver:
            self._as_in_1_0 = self.dialect.find_tables_by_url(self.url, options, timeout)
            if self._as_in_1_0:
                log.warning(
                    "the tables of %s are where its URL alone leads, as Tocsin 1.0 made them, so the engine's own "
                    "schema is not used: stop Tocsin and move the tocsin_ tables there",
                    self.name,
                )
        return options | (self._as_in_1_0 or {})

    @property
    def _has_our_driver(self) -> bool:
        engine = self._engine
        return engine is not None and self.dialect.driver.endswith(f"+{engine.driver}") and not engine.dialect.is_async

    def _note_secrets(self, options: Options) -> Options:
        self.secrets = self.secrets | {str(value) for key, value in options.items() if "passw" in key and value}
        return options

    def _connect_in_memory(self) -> sqlite3.Connection:
        sharing = "mode=memory&cache=shared" if self.has_shared_cache else "vfs=memdb"
        name = f"file:/tocsin-{self.identity.hex}?{sharing}"
        if not self._kept:
            self._kept.append(sqlite3.connect(name, uri=True, check_same_thread=False))
        return sqlite3.connect(name, uri=True, check_same_thread=False)


def _close_all(connections: list[sqlite3.Connection]) -> None:
    for connection in connections:
        connection.close()
