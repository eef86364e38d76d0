"""Notices what a step writes through the application's SQLAlchemy sessions and connections, and does not commit."""

import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, RootTransaction, event

from tocsin.store.handler_transaction import is_handlers

_WRITE = re.compile(
    r"(?:\s|--[^\n]*|/\*.*?\*/)*+"
    r"(?:(?:insert|update|delete|replace|merge)\b|with\b.*[()]\s*(?:insert|update|delete|merge)\s)",
    re.IGNORECASE | re.DOTALL,
)
# By context and not by connection, since steps may run side by side.
_written: ContextVar[set[RootTransaction | None] | None] = ContextVar("tocsin_written", default=None)
_watched: "weakref.WeakSet[object]" = weakref.WeakSet()


class Writes:
    """Those of one attempt of a step. Of the values that it is `given` or that were `supplied`, most are ignored."""

    def __init__(self, given: Iterable[object], supplied: Iterable[object]) -> None:
        self._transactions: set[RootTransaction | None] = set()
        self._given = _watch(given)
        self._before = {session: _unflushed(session) for session in (*self._given, *_watch(supplied))}

    @contextmanager
    def noted(self) -> Iterator[None]:
        token = _written.set(self._transactions)
        try:
            yield
        finally:
            _written.reset(token)

    def are_uncommitted(self, *, is_alone: bool) -> bool:
        """Beside other steps, the unflushed objects of a session that it was not given may be theirs."""
        sessions = self._before if is_alone else self._given
        return bool(self._open()) or any(_unflushed(each).keys() - self._before[each].keys() for each in sessions)

    def lock(self, file: Path | None) -> bool:
        """Whether they hold the write lock of this SQLite database."""
        files = [conn.engine.url.database for conn in self._open() if conn.dialect.name == "sqlite"]
        return file is not None and any(name and Path(name).resolve() == file.resolve() for name in files)

    def _open(self) -> list[Connection]:
        active = [each.connection for each in self._transactions if each is not None and each.is_active]
        return [conn for conn in active if conn.invalidated or not _has_autocommitted(conn)]


def note_write(conn: Connection) -> None:
    if (written := _written.get()) is not None and not is_handlers(conn):  # that one commits with its step
        written.add(conn.get_transaction())


def _watch(values: Iterable[Any]) -> list[Any]:
    """Returns the sessions among them. A program that has not imported the ORM has none."""
    orm, aio = sys.modules.get("sqlalchemy.orm.session"), sys.modules.get("sqlalchemy.ext.asyncio")
    sessions = []
    for value in values:
        blocking = value
        if aio and isinstance(value, (aio.AsyncSession, aio.AsyncConnection)):
            blocking = value.sync_session if isinstance(value, aio.AsyncSession) else value.sync_connection
        if isinstance(blocking, Connection):
            _watch_connection(blocking)
        elif orm and isinstance(blocking, orm.Session):
            sessions.append(blocking)
            if blocking not in _watched:
                _watched.add(blocking)
                event.listen(blocking, "after_begin", lambda _session, _transaction, conn: _watch_connection(conn))
                # The public `connection()` would connect, which an async session cannot do from here.
                _watch([*getattr(blocking.get_transaction(), "_connections", ())])
    return sessions


def _watch_connection(conn: Connection) -> None:
    if conn not in _watched:
        _watched.add(conn)
        event.listen(conn, "before_cursor_execute", _note_statement)


def _note_statement(conn: Connection, _cursor: object, statement: str, *_: object) -> None:
    if _WRITE.match(statement):
        note_write(conn)


def _unflushed(session: Any) -> dict[int, object]:
    return {id(each): each for each in (*session.new, *session.deleted, *filter(session.is_modified, session.dirty))}


def _has_autocommitted(conn: Connection) -> bool:
    native: Any = conn.connection.driver_connection
    if conn.dialect.name == "sqlite":
        return not getattr(native, "in_transaction", True)
    if hasattr(native, "get_autocommit"):
        return bool(native.get_autocommit())
    return getattr(conn.connection.dbapi_connection, "autocommit", False) is True
