"""The caller's own transaction, given as `connection=`."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection, event
from sqlalchemy.exc import UnboundExecutionError

from tocsin.errors import BadInput
from tocsin.model.rows import AuditRow
from tocsin.store.uncommitted import note_write

T = TypeVar("T")
Action = Callable[[], None]

_after_commit: "weakref.WeakKeyDictionary[Connection, AfterCommit]" = weakref.WeakKeyDictionary()


class HostTransaction(Protocol):
    """A transaction that someone else will end. Each kind of connection has an adapter."""

    def execute(self, statements: Callable[[Connection], T]) -> T: ...

    def savepoint(self) -> AbstractContextManager[object]: ...

    def on_commit(self, action: Action, entry: AuditRow | None) -> None:
        """Call `action` once what was just written is committed. `entry` is an audit entry among that, if any."""


def adapt_sqlalchemy(connection: Any) -> HostTransaction | None:
    if isinstance(connection, Connection):
        return OnConnection(connection)
    from sqlalchemy.orm import Session, scoped_session

    if isinstance(connection, Session | scoped_session):
        try:
            return OnConnection(connection.connection())
        except UnboundExecutionError:
            advice = 'give session.connection(bind_arguments={"mapper": Model})'
            raise BadInput(f"bad connection: the session is bound to no single database, so {advice}") from None
    if hasattr(connection, "run_sync") or type(connection).__name__ == "async_scoped_session":
        raise BadInput("an async connection or session needs the awaitable form of the call: await ….aio(…)")
    return None


class OnConnection:
    def __init__(self, conn: Connection) -> None:
        self._conn = conn

    def execute(self, statements: Callable[[Connection], T]) -> T:
        if not (schemas := self._conn.get_execution_options().get("schema_translate_map")):
            return statements(self._conn)
        try:  # the map is for the caller's tables
            return statements(self._conn.execution_options(schema_translate_map=None))
        finally:
            self._conn.execution_options(schema_translate_map=schemas)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        nested = self._conn.begin_nested()
        try:
            yield
        except BaseException:
            with suppress(Exception):  # a deadlock on MySQL takes the savepoint with it, and is the error to tell
                nested.rollback()
            raise
        nested.commit()

    def on_commit(self, action: Action, entry: AuditRow | None) -> None:
        note_write(self._conn)  # our own statements may pass SQLAlchemy by
        after_commit(self._conn).actions.append(action)


class AfterCommit:
    """The actions that wait for a connection's commit. Rolling back to a savepoint drops those that came after it."""

    def __init__(self, conn: Connection) -> None:
        self.actions: list[Action] = []
        self._savepoints: list[int] = []  # how many actions there were at each
        for name in ("rollback", "rollback_twophase"):
            event.listen(conn, name, lambda *_: self.take())
        event.listen(conn, "savepoint", lambda *_: self._savepoints.append(len(self.actions)))
        event.listen(conn, "release_savepoint", lambda *_: self._leave_savepoint())
        event.listen(conn, "rollback_savepoint", lambda *_: self._roll_back_savepoint())
        # SQLAlchemy's `commit` event comes before the commit, which may yet fail, and it has none for afterwards.
        for name in ("_commit_impl", "_commit_twophase_impl"):
            setattr(conn, name, self._followed(weakref.WeakMethod(getattr(conn, name))))

    def _followed(self, method: Callable[[], Any]) -> Callable[..., None]:
        def commit(*args: object) -> None:
            try:
                method()(*args)
            except BaseException:
                self.take()
                raise
            for action in self.take():
                action()

        return commit

    def take(self) -> list[Action]:
        actions, self.actions, self._savepoints = self.actions, [], []
        return actions

    def _leave_savepoint(self) -> int:
        """One that we never saw is older than every action."""
        return self._savepoints.pop() if self._savepoints else 0

    def _roll_back_savepoint(self) -> None:
        del self.actions[self._leave_savepoint() :]


def after_commit(conn: Connection) -> AfterCommit:
    if conn not in _after_commit:
        _after_commit[conn] = AfterCommit(conn)
    return _after_commit[conn]
