"""Does our work inside a caller's transaction, once it is known to be on the store's database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, literal, select
from sqlalchemy.exc import SQLAlchemyError

from tocsin.errors import BadInput, short_repr
from tocsin.store import migrate
from tocsin.store.commit_poller import CommitPoller
from tocsin.store.dialects.server import Place, Server
from tocsin.store.dialects.sql import driver_of, errors_of
from tocsin.store.failures import MAX_LOST_INSERTS, cause_of, failure, is_lost_insert
from tocsin.store.framework import FrameworkTransaction
from tocsin.store.handler_transaction import is_handlers
from tocsin.store.host_transaction import HostTransaction, adapt_sqlalchemy
from tocsin.store.location import DIALECTS
from tocsin.store.plain_connections import OnCommit, OnPlainConnection, driver_for
from tocsin.store.pools import REACHES
from tocsin.store.session import Session

if TYPE_CHECKING:
    from tocsin.store.database import Store

T = TypeVar("T")


def host_transaction(store: "Store", connection: object, poller: CommitPoller) -> HostTransaction | None:
    if isinstance(connection, FrameworkTransaction):  # known to be open, and on the store's database
        return _on_plain(store, connection.raw, lambda action, _: connection.on_commit(action))
    try:
        host = _adapt(store, connection, poller)
    except SQLAlchemyError as error:  # a session connects on first use
        raise failure(store.location, error) from None
    return host if _execute(store, host, lambda conn: _enter(store, conn)) else None


def _adapt(store: "Store", connection: object, poller: CommitPoller) -> HostTransaction:
    if driver := driver_for(connection):
        _check_kind(store, driver.kind)
        return _on_plain(store, connection, poller.expect)
    if host := adapt_sqlalchemy(connection):
        return host
    kind = type(connection)  # with its package, as that of every driver is called Connection
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")
    raise BadInput(
        f"bad connection {short_repr(name)}: give a SQLAlchemy Connection or Session, or a "
        "blocking connection of psycopg, psycopg2, PyMySQL, mysqlclient or sqlite3"
    )


def _on_plain(store: "Store", raw: object, on_commit: OnCommit) -> HostTransaction:
    if not store.has_one_writer:
        store.open()  # our dialect learns the server's version from its first connection
    return OnPlainConnection(raw, store.engine, on_commit)


def join(store: "Store", host: HostTransaction, work: Callable[[Session], T]) -> T:
    def on_sqlite(conn: Connection) -> T:
        if not _has_begun(conn):
            store.open()
        elif not store.is_open:  # the caller may hold the only write lock, so no other connection will do
            store.check_fitness(conn, is_new=False)
            migrate.upgrade(conn, store.dialect)
        store.dialect.lock_mark(conn, store.namespace, "joined")
        return work(store.session(conn))

    def on_server(conn: Connection) -> T:
        store.open()
        if not conn.in_transaction():
            conn.begin()
        dialect = store.dialect
        assert isinstance(dialect, Server)
        db, tries = store.session(conn), 0
        db.read_outside = None if is_handlers(conn) else store.read
        while True:
            try:
                with dialect.carrying_any_text(conn), host.savepoint():
                    return work(db)
            except errors_of(conn) as error:
                if not is_lost_insert(error):
                    raise
                if (tries := tries + 1) == MAX_LOST_INSERTS:
                    dialect.report_stale_snapshot(conn)
                    raise
            db.retried = True

    return _execute(store, host, on_sqlite if store.has_one_writer else on_server)


def _execute(store: "Store", host: HostTransaction, statements: Callable[[Connection], T]) -> T:
    def reporting(conn: Connection) -> T:
        errors: tuple[type[Exception], ...] = (*errors_of(conn), UnicodeError)  # if it does not speak UTF-8
        try:
            with _reading_text(conn.connection.driver_connection):
                return statements(conn)
        except errors as error:
            if store.dialect.is_contention(cause := cause_of(error)):
                raise failure(store.location, cause, "Roll the transaction back and run it again") from cause
            raise failure(store.location, cause) from None

    return host.execute(reporting)


@contextmanager
def _reading_text(native: Any) -> Iterator[None]:
    """sqlite3 has one `text_factory` for the whole connection, so the caller's is set aside meanwhile."""
    if (theirs := getattr(native, "text_factory", str)) is not str:
        native.text_factory = str
    try:
        yield
    finally:
        if theirs is not str:
            native.text_factory = theirs


def _enter(store: "Store", conn: Connection) -> bool:
    """Check the connection, and say whether it has a transaction to join."""
    _check_kind(store, conn.dialect.name)
    if is_ours_to_begin := not conn.in_transaction():
        conn.begin()  # on SQLite, a listener of the caller's may be what sends BEGIN
    if conn.info.get(REACHES) != store.location.identity:
        _check_file(store, conn) if store.has_one_writer else _check_database(store, conn)
        conn.info[REACHES] = store.location.identity
    if is_handlers(conn) or not _is_in_autocommit(conn) or _has_begun(conn):
        return True
    if is_ours_to_begin:
        conn.rollback()
    return False


def _check_kind(store: "Store", kind: str) -> None:
    if kind not in DIALECTS or DIALECTS[kind].driver != store.dialect.driver:
        raise BadInput(f"connection= is to {kind}, but the store is {store.location.name}")


def _check_file(store: "Store", conn: Connection) -> None:
    location = store.location
    if not (location.in_memory or location.path):
        return
    file = conn.exec_driver_sql("PRAGMA database_list").all()[0].file
    if not file:
        raise BadInput("connection= is to a database in memory, which a scheduler cannot share: use a file")
    if not (location.path and Path(file).resolve() == location.path.resolve()):
        hint = ": in a test, give the connection's database to sandbox(app, store=…)" * location.in_memory
        raise BadInput(f"connection= is to {file}, but the store is {location.name}{hint}")


def _check_database(store: "Store", conn: Connection) -> None:
    """Another database may have Tocsin's tables too, but no worker of ours would find what is stored there."""
    dialect = store.dialect
    assert isinstance(dialect, Server)
    if conn.dialect.name != "postgresql" and not _converts_values(conn):
        raise BadInput("connection= does not convert values as its driver usually does: open it without conv=")
    ours: Place = store.read(lambda db: dialect.place(db.conn))
    theirs = dialect.place(conn)
    if not isinstance(theirs.database, str | None):
        raise BadInput("connection= reads text as bytes: open it without use_unicode=False or the encoding SQL_ASCII")
    if not theirs.matches(ours):
        where = "another server" if theirs[:2] == ours[:2] else "a search_path that does not lead to the store's tables"
        where = where if theirs.database == ours.database else f"the database {short_repr(theirs.database)}"
        raise BadInput(f"connection= is to {where}, but the store is {store.location.name}")


def _converts_values(conn: Connection) -> bool:
    try:
        return conn.scalar(select(literal(1))) == 1
    except TypeError:  # PyMySQL's, when it has no converter for a parameter
        return False


def _is_in_autocommit(conn: Connection) -> bool:
    raw, native = driver_of(conn), conn.connection.driver_connection
    if conn.dialect.name == "sqlite":
        mode = getattr(raw, "autocommit", None)  # from Python 3.12; unless it is a bool, the older setting decides
        return mode if isinstance(mode, bool) else raw.isolation_level is None
    return bool(native.get_autocommit() if hasattr(native, "get_autocommit") else raw.autocommit)  # type: ignore[union-attr]


def _has_begun(conn: Connection) -> bool:
    """Whether the database is in a transaction, which BEGIN can start in autocommit too."""
    native = conn.connection.driver_connection
    if conn.dialect.name == "sqlite":
        return bool(getattr(native, "in_transaction", False))
    if conn.dialect.name == "postgresql":
        if hasattr(native, "is_in_transaction"):  # asyncpg
            return bool(native.is_in_transaction())  # type: ignore[union-attr]
        return bool(getattr(getattr(native, "info", None), "transaction_status", 0))
    # mysqlclient does not tell. Outside a transaction, a savepoint is gone at once.
    conn.exec_driver_sql("SAVEPOINT tocsin_probe")
    with suppress(*errors_of(conn)):
        conn.exec_driver_sql("RELEASE SAVEPOINT tocsin_probe")
        return True
    return False
