"""The caller's own connection or session, given as `connection=`."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import UnboundExecutionError

from tocsin.errors import BadInput, shown

_WAITING = "_tocsin_waiting"


def joinable(connection: Any) -> Connection:
    if isinstance(connection, Connection):
        return connection
    from sqlalchemy.orm import Session, scoped_session

    if isinstance(connection, Session | scoped_session):
        try:
            return connection.connection()
        except UnboundExecutionError:
            advice = 'give session.connection(bind_arguments={"mapper": Model})'
            raise BadInput(f"bad connection: the session is bound to no single database, so {advice}") from None
    if hasattr(connection, "run_sync") or type(connection).__name__ == "async_scoped_session":
        raise BadInput("an async connection or session needs the awaitable form of the call: await ….aio(…)")
    raise BadInput(f"bad connection {shown(type(connection).__name__)}: give a SQLAlchemy Connection or Session")


def is_in_transaction(raw: Any) -> bool:
    """As the database last told one of our own drivers. SQLAlchemy does not notice a statement that commits."""
    if hasattr(raw, "in_transaction"):  # sqlite3
        return bool(raw.in_transaction)
    return bool(raw.server_status & 1 if hasattr(raw, "server_status") else raw.pgconn.transaction_status)


def after_commit(connection: Any, action: Callable[[], None]) -> None:
    """Do `action` if the caller's transaction commits. A bare connection can only tell us as it is about to."""
    conn = joinable(connection)
    if _WAITING not in vars(conn):
        waiting = vars(conn)[_WAITING] = []
        event.listen(conn, "rollback", lambda _: waiting.clear())
        event.listen(conn, "commit", committed if conn is connection else _hand_to(connection, conn))
    vars(conn)[_WAITING].append(action)


def committed(conn: Connection) -> None:
    _do(vars(conn).get(_WAITING, []))


def _hand_to(session: Any, conn: Connection) -> Callable[[Connection], None]:
    """A session can tell us afterwards, when whoever we wake will see the rows."""
    session = session() if callable(session) else session  # a scoped one stands for this thread's
    if session.bind is conn:  # the transaction may be someone else's to end
        return committed
    if _WAITING not in vars(session):
        committing: list[Callable[[], None]] = []
        vars(session)[_WAITING] = committing
        event.listen(session, "after_commit", lambda _: _do(committing))
        event.listen(session, "after_rollback", lambda _: committing.clear())
    actions = vars(session)[_WAITING]
    return lambda conn: actions.extend(vars(conn)[_WAITING])


def _do(actions: list[Callable[[], None]]) -> None:
    while actions:
        actions.pop(0)()
