"""The caller's own transaction, given as `connection=`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event
from sqlalchemy.exc import UnboundExecutionError

from tocsin.errors import BadInput, short_repr

T = TypeVar("T")
Actions = list[Callable[[], None]]
# Marks the connection of `current().transaction()`, and holds what is to follow its commit.
HANDLER_ACTIONS = "tocsin_after_commit"

_waiting: "WeakKeyDictionary[object, Actions]" = WeakKeyDictionary()  # by connection or session


class HostTransaction(Protocol):
    """A transaction that someone else will end. Each kind of connection has an adapter."""

    def execute(self, statements: Callable[[Connection], T]) -> T: ...
    def savepoint(self) -> AbstractContextManager[object]: ...
    def on_commit(self, action: Callable[[], None]) -> None: ...


def adapt(connection: Any) -> HostTransaction:
    if isinstance(connection, Connection):
        return _OnConnection(connection)
    from sqlalchemy.orm import Session, scoped_session

    if isinstance(connection, Session | scoped_session):
        return _OnSession(connection() if isinstance(connection, scoped_session) else connection)
    if hasattr(connection, "run_sync") or type(connection).__name__ == "async_scoped_session":
        raise BadInput("an async connection or session needs the awaitable form of the call: await ….aio(…)")
    raise BadInput(f"bad connection {short_repr(type(connection).__name__)}: give a SQLAlchemy Connection or Session")


def run_all(actions: Actions) -> None:
    while actions:
        actions.pop(0)()


class _OnConnection:
    def __init__(self, conn: Connection) -> None:
        self._conn = conn

    def execute(self, statements: Callable[[Connection], T]) -> T:
        return statements(self._conn)

    def savepoint(self) -> AbstractContextManager[object]:
        return self._conn.begin_nested()

    def on_commit(self, action: Callable[[], None]) -> None:
        """A bare connection can only tell us just before it commits."""
        actions = self._conn.get_execution_options().get(HANDLER_ACTIONS)
        (_actions_of(self._conn, "commit", "rollback") if actions is None else actions).append(action)


class _OnSession(_OnConnection):
    def __init__(self, session: Any) -> None:
        try:
            super().__init__(session.connection())
        except UnboundExecutionError:
            advice = 'give session.connection(bind_arguments={"mapper": Model})'
            raise BadInput(f"bad connection: the session is bound to no single database, so {advice}") from None
        self._session = session

    def on_commit(self, action: Callable[[], None]) -> None:
        """A session can tell us afterwards, when whoever we wake will see the rows."""
        if self._session.bind is self._conn:  # the transaction may be someone else's to end
            super().on_commit(action)
        else:
            # Only the connection's commit is the outermost: the session also reports those of savepoints.
            super().on_commit(partial(_actions_of(self._session, "after_commit", "after_rollback").append, action))


def _actions_of(target: object, commit: str, rollback: str) -> Actions:
    if target not in _waiting:
        actions = _waiting[target] = []
        event.listen(target, commit, lambda _: run_all(actions))
        event.listen(target, rollback, lambda _: actions.clear())
    return _waiting[target]
