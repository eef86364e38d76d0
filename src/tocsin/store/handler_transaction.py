"""`current().transaction()`: handlers take turns, cannot end it themselves, and cannot hold its locks for long."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Connection, event

from tocsin.errors import TocsinError
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.sql import driver_of
from tocsin.store.pools import MOST

HANDLERS = "tocsin_handler"  # the execution option that marks the connection
_LOOK_SECONDS = 0.05
_STRETCH_SECONDS, _SHORTEST_GAP, _LONGEST_GAP = 0.2, 0.02, 0.25

_open: ContextVar[Connection | None] = ContextVar("tocsin_transaction", default=None)


def is_handlers(conn: Connection) -> bool:
    return HANDLERS in conn.get_execution_options()


def open_transaction() -> Connection | None:
    """That of the block in which this code runs."""
    conn = _open.get()
    return None if conn is None or conn.closed else conn


@contextmanager
def noted_as_open(conn: Connection) -> Iterator[None]:
    token = _open.set(conn)
    try:
        yield
    finally:
        _open.reset(token)


class Turns:
    """Lets as many handlers in as their pool has connections. The rest wait, until their attempt is stopped."""

    def __init__(self, one_writer: bool) -> None:
        self._one_writer = one_writer
        self._free = threading.Semaphore(1 if one_writer else MOST)
        self._stretch_began = self._ended = float("-inf")

    @contextmanager
    def take(self, begin: Callable[[], Connection | None], is_stopped: Callable[[], bool]) -> Iterator[Connection]:
        """`begin` gives none while another writer has the lock."""

        def check() -> None:
            if is_stopped():
                raise TocsinError("the attempt was stopped while it waited for its turn at current().transaction()")

        while not self._free.acquire(timeout=_LOOK_SECONDS):
            check()
        try:
            if time.monotonic() - self._ended > _SHORTEST_GAP:
                self._stretch_began = time.monotonic()
            while (conn := begin()) is None or self._gives_way(conn):
                check()
                time.sleep(0.002)
            with conn:
                yield conn
        finally:
            self._ended = time.monotonic()
            self._free.release()

    def _gives_way(self, conn: Connection) -> bool:
        """SQLite has no queue for its lock. After a long stretch, leave it free for renewals and the application."""
        stretch = time.monotonic() - self._stretch_began
        if not self._one_writer or stretch < _STRETCH_SECONDS:
            return False
        driver_of(conn).rollback()
        conn.close()
        time.sleep(min(stretch / 10, _LONGEST_GAP))
        self._stretch_began = time.monotonic()
        return True


@contextmanager
def guarded(conn: Connection, dialect: Dialect, limit: float) -> Iterator[None]:
    raw: Any = conn.connection.dbapi_connection
    began, once, has_failed = time.monotonic(), threading.Lock(), False

    def abort() -> None:
        with once:
            if not timer.finished.is_set():
                dialect.abort(raw)

    def refuse(_: Connection) -> None:
        raise TocsinError("current().transaction() commits when its block ends; do not commit inside it")

    def refuse_if_ended(*_: object) -> None:
        nonlocal has_failed
        if has_failed and hasattr(raw, "server_status") and not conn.invalidated:
            raw.ping(False)  # MySQL's errors do not say whether they ended the transaction, as a deadlock does
        has_failed = True  # until the statement has succeeded
        # Our connections are in autocommit, so a statement after the end would take effect unfenced.
        if outermost is None or not outermost.is_active or not _is_in_transaction(raw):
            raise TocsinError(
                "current().transaction() was ended inside its block, so it takes no more statements and its checkpoint "
                "was not saved: do not roll back or commit there, as statements such as CREATE TABLE do on MySQL"
            )

    def note_success(*_: object) -> None:
        nonlocal has_failed
        has_failed = False

    too_long = TocsinError(f"the transaction took over a third of the lease ({limit:g} s), so it was rolled back")
    outermost = conn.get_transaction()
    timer = threading.Timer(limit, abort)
    timer.daemon = True
    timer.start()
    event.listen(conn, "commit", refuse)
    event.listen(conn, "before_cursor_execute", refuse_if_ended)
    event.listen(conn, "after_cursor_execute", note_success)
    try:
        with noted_as_open(conn):
            yield
    except Exception as error:
        if time.monotonic() - began >= limit:
            raise too_long from error
        raise
    finally:
        with once:
            timer.cancel()
        event.remove(conn, "commit", refuse)
        event.remove(conn, "before_cursor_execute", refuse_if_ended)
    if time.monotonic() - began >= limit:
        raise too_long
    refuse_if_ended()


def follow_savepoints(conn: Connection, remember: Callable[[], Callable[[], None]]) -> None:
    """Call `remember` at each savepoint, and what it returned if that savepoint is rolled back."""
    undos: list[Callable[[], None]] = []
    event.listen(conn, "savepoint", lambda *_: undos.append(remember()))
    event.listen(conn, "release_savepoint", lambda *_: undos.pop())
    event.listen(conn, "rollback_savepoint", lambda *_: undos.pop()())


def _is_in_transaction(raw: Any) -> bool:
    """As the database last told one of our own drivers. SQLAlchemy does not notice a statement that commits."""
    if hasattr(raw, "in_transaction"):  # sqlite3
        return bool(raw.in_transaction)
    return bool(raw.server_status & 1 if hasattr(raw, "server_status") else raw.pgconn.transaction_status)
