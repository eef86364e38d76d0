"""Pools of connections to a store, which replace those that have stopped being of use."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, Engine, QueuePool, create_engine, event
from sqlalchemy.exc import ArgumentError, DisconnectionError

from tocsin._util.extras import needs_extra
from tocsin._util.log import log
from tocsin.errors import BadInput, StoreError, TocsinError, summary
from tocsin.store.deadlines import Deadlines
from tocsin.store.dialects.server import Server
from tocsin.store.location import Location

KEPT, MOST = 5, 20  # connections in each pool
REACHES = "tocsin_store"  # in the `info` of a connection that is known to reach a location: its `identity`
_PING_AFTER_SECONDS = 0.9  # under the one second after which MySQL may have dropped an idle connection


class Pools:
    """Makes the pools of one store. What one of them learns of the server holds for all."""

    def __init__(self, location: Location, lease: float) -> None:
        self._location = location
        self._connect_seconds = round(min(max(lease / 3, 2), 10))
        self._stale_before = float("-inf")
        self._arguments: dict[str, Any] = {}
        for warning in location.warnings:
            log.warning("the store's URL has an %s", warning)
        self._deadlines = None
        if isinstance(location.dialect, Server):
            self._deadlines = Deadlines(location.dialect, self._connect, lease, self.reconnect)

    def create(self) -> Engine:
        """Connections in autocommit, on which the dialect starts transactions itself."""
        location = self._location
        try:
            with needs_extra(location.dialect.extra or "", f"the store {location.name}"):
                engine = create_engine(
                    location.url,
                    isolation_level="AUTOCOMMIT",
                    hide_parameters=True,
                    poolclass=QueuePool,
                    pool_size=KEPT,
                    max_overflow=MOST - KEPT,
                    pool_use_lifo=True,
                    pool_reset_on_return=None,
                )
        except (ArgumentError, TypeError, ValueError) as error:
            raise BadInput(f"bad store URL {location.name}: {location.scrub(str(error))}") from None
        dialect = engine.dialect

        @event.listens_for(engine, "do_connect")
        def connect(_dialect: object, record: Any, positional: list[Any], arguments: dict[str, Any]) -> Any:
            self._arguments = {"database": positional[0], **arguments} if any(positional) else arguments
            record.info.update({REACHES: location.identity, "made_at": time.monotonic()})
            raw = self._connect()
            if self._deadlines:
                record.info["link"] = self._deadlines.watch(raw)
            return raw

        @event.listens_for(engine, "connect")
        def prepare(raw: Any, record: Any) -> None:
            session = location.dialect.prepare(raw)
            if self._deadlines:
                record.info["link"].session = session

        @event.listens_for(engine, "checkout")
        def check(raw: Any, record: Any, _proxy: Any) -> None:
            """A connection that the server has dropped is replaced unseen, at no cost to one in steady use."""
            before, record.info["taken_at"] = record.info.get("taken_at"), time.monotonic()
            if before is not None and record.info["made_at"] < self._stale_before:
                raise DisconnectionError
            if before is not None and self._deadlines and time.monotonic() - before > _PING_AFTER_SECONDS:
                try:
                    dialect.do_ping(raw)
                except dialect.loaded_dbapi.Error as error:
                    raise DisconnectionError from error

        return engine

    def reconnect(self) -> None:
        """One connection has turned out silent or read-only, and those made before now are likely the same."""
        self._stale_before = time.monotonic()

    def silence(self) -> float | None:
        return self._deadlines.silence() if self._deadlines else None

    def _connect(self) -> Any:
        try:
            return self._location.connect(self._arguments, self._connect_seconds)
        except TocsinError:
            raise
        except Exception as error:  # also of a missing certificate, or of the hooks of a user's engine
            cause = self._location.scrub(" ".join(str(error).split()) or summary(error))[:1000]
            raise StoreError(f"the store {self._location.name} failed: {cause}") from None


class Spares:
    """Keeps a pool's connections checked out between uses. In memory, a checkout costs more than most transactions."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._idle: list[Connection] = []

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        try:
            conn = self._idle.pop()
        except IndexError:
            conn = self._engine.connect()
        try:
            yield conn
            conn.rollback()  # SQLAlchemy begins a transaction of its own with any statement
        except BaseException:
            conn.close()
            raise
        self._idle.append(conn)

    def dispose(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


@contextmanager
def allow_waits(conn: Connection, seconds: float) -> Iterator[None]:
    """Let this connection wait at least that long for a server that is working on its statement."""
    link = conn.info.get("link") or SimpleNamespace(limit=0)
    usual, link.limit = link.limit, max(link.limit, seconds)
    try:
        yield
    finally:
        link.limit = usual
