"""Keeps a handler from ending `current().transaction()` itself, and from holding its locks for too long."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, event

from tocsin.errors import TocsinError
from tocsin.store.dialects.base import Dialect


@contextmanager
def guarded(conn: Connection, dialect: Dialect, limit: float) -> Iterator[None]:
    raw, began, once = conn.connection.dbapi_connection, time.monotonic(), threading.Lock()

    def abort() -> None:
        with once:
            if not timer.finished.is_set():
                dialect.abort(raw)

    def refuse(_: Connection) -> None:
        raise TocsinError("current().transaction() commits when its block ends; do not commit inside it")

    def refuse_if_ended(*_: object) -> None:
        # Our connections are in autocommit, so a statement after the end would take effect unfenced.
        if outermost is None or not outermost.is_active or not _is_in_transaction(raw):
            raise TocsinError(
                "current().transaction() was ended inside its block, so it takes no more statements and its checkpoint "
                "was not saved: do not roll back or commit there, as statements such as CREATE TABLE do on MySQL"
            )

    too_long = TocsinError(f"the transaction took over a third of the lease ({limit:g} s), so it was rolled back")
    outermost = conn.get_transaction()
    timer = threading.Timer(limit, abort)
    timer.daemon = True
    timer.start()
    event.listen(conn, "commit", refuse)
    event.listen(conn, "before_cursor_execute", refuse_if_ended)
    try:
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


def _is_in_transaction(raw: Any) -> bool:
    """As the database last told one of our own drivers. SQLAlchemy does not notice a statement that commits."""
    if hasattr(raw, "in_transaction"):  # sqlite3
        return bool(raw.in_transaction)
    return bool(raw.server_status & 1 if hasattr(raw, "server_status") else raw.pgconn.transaction_status)
