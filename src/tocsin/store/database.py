"""The store: runs work in transactions, again if it loses a race, and reports failures in our words."""

import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from tocsin.errors import BadInput, NotFound, StoreError
from tocsin.store import migrate
from tocsin.store.clock import Clock, StoreClock
from tocsin.store.handler_transaction import guarded
from tocsin.store.host_transaction import HANDLER_ACTIONS, HostTransaction, adapt, run_all
from tocsin.store.location import Location
from tocsin.store.session import Session

T = TypeVar("T")
RETRY_SECONDS = 60
MAX_LOST_INSERTS = 20

_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    """`idle_limit` is how long a frozen process may hold locks. With `create=False` a missing store is an error."""

    def __init__(
        self, location: Location, namespace: str, clock: Clock | None, idle_limit: float, *, create: bool = True
    ) -> None:
        self.location = location
        self.dialect = location.dialect
        self.has_one_writer = self.dialect.one_writer
        self.namespace = namespace
        self.clock = StoreClock(clock)
        self._idle_limit = idle_limit
        self._create = create
        self._migrated = False
        self._engine = location.pool()
        self._process = os.getpid()
        # Threads of one process wait here, which is quicker than polling SQLite's own lock.
        self._write_lock = threading.RLock() if self.dialect.one_writer else None
        weakref.finalize(self, _close_if_ours, self._engine, self._process)
        _stores.add(self)

    def with_own_pool(self) -> "Store":
        """The same store through a pool of its own, which no handler can exhaust."""
        other = Store(self.location, self.namespace, None, self._idle_limit, create=self._create)
        other.clock, other._migrated = self.clock, self._migrated
        if self._process == os.getpid():
            other._write_lock = self._write_lock
        return other

    def close(self) -> None:
        self._notice_fork()
        self._engine.dispose()

    @property
    def engine(self) -> Engine:
        self._notice_fork()
        return self._engine

    @property
    def poll_seconds(self) -> float:
        return self.dialect.poll_seconds

    def read(self, work: Callable[[Session], T]) -> T:
        self.open()
        return self._run(work, writes=self.location.in_memory, atomic=False)

    def write(self, work: Callable[[Session], T], *, atomic: bool = True) -> T:
        """`work` may be called more than once. Only a single statement may do without `atomic`."""
        self.open()
        return self._run(work, writes=True, atomic=atomic)

    def host_transaction(self, connection: object) -> HostTransaction | None:
        """None for a connection in autocommit, which has no transaction to keep several writes whole."""

        def is_transactional(conn: Connection) -> bool:
            self.location.check_joined(conn)
            if HANDLER_ACTIONS in conn.get_execution_options() or _holds_sqlite_transaction(conn):
                return True
            return not conn.dialect.detect_autocommit_setting(conn.connection.dbapi_connection)  # type: ignore[arg-type]

        host = adapt(connection)
        return host if host.execute(is_transactional) else None

    def join(self, host: HostTransaction, work: Callable[[Session], T]) -> T:
        """Do `work` in the caller's transaction."""
        return host.execute(lambda conn: self._join(host, conn, work))

    def _join(self, host: HostTransaction, conn: Connection, work: Callable[[Session], T]) -> T:
        driver = conn.dialect.loaded_dbapi
        try:
            if self.dialect.one_writer:
                if not _holds_sqlite_transaction(conn):
                    self.open()
                elif not self._migrated:  # the caller may hold the only write lock, so no other connection will do
                    migrate.upgrade(conn, self.dialect)
                self.dialect.lock_mark(conn, self.namespace, "joined")
                return work(self._session(conn, retried=False))
            self.open()
            if not conn.in_transaction():
                conn.begin()
            db = self._session(conn, retried=False)
            if self.dialect.mixes_snapshots and HANDLER_ACTIONS not in conn.get_execution_options():
                db.read_outside = self.read
            for _ in range(MAX_LOST_INSERTS):
                with suppress(IntegrityError, driver.IntegrityError), host.savepoint():
                    return work(db)
                db.retried = True
            return work(db)
        except (SQLAlchemyError, driver.Error) as error:
            raise self._failure(error) from None

    @contextmanager
    def handler_transaction(self, limit: float, last: Callable[[Session], object]) -> Iterator[Connection]:
        """Around a handler's code, for `limit` seconds, then `last`. It is not retried, and errors pass through."""
        self.open()
        conn = self._with_retry(lambda _: self._begun(max(limit, self._idle_limit)))
        with conn:
            try:
                with guarded(conn, self.dialect, limit):
                    yield conn
                last(self._session(conn, retried=False))
                self._with_retry(lambda _: conn.connection.dbapi_connection.commit())  # type: ignore[union-attr]
            except BaseException:
                conn.invalidate()
                raise
            run_all(conn.get_execution_options()[HANDLER_ACTIONS])

    def listen(self, hear: Callable[[str], None], stop: threading.Event) -> None:
        if self.location.in_memory:
            stop.wait()
        else:
            self._with_retry(lambda _: self.dialect.listen(self.engine, self.namespace, hear, stop))

    def format(self) -> int:
        """The last migration applied, or 0. It creates nothing."""
        if self.location.path is not None and not self.location.path.exists():
            return 0
        return self._run(lambda db: migrate.version(db.conn), writes=self.location.in_memory, atomic=False)

    def pending_sql(self, current: int) -> str:
        """What `open` would run on a store of that format."""
        return migrate.as_sql(self.dialect, current)

    def open(self) -> None:
        """Create or upgrade the tables, once."""
        if self._migrated:
            return
        version, path = self.format(), self.location.path
        if version == 0 and not self._create:
            raise NotFound(f"there is no store at {self.location.name}: run a job there first, or `tocsin migrate`")
        if path is not None and not path.parent.is_dir():
            raise BadInput(f"bad store {self.location.name}: the folder {path.parent} does not exist")
        if version < migrate.LATEST:
            self._run(lambda db: migrate.upgrade(db.conn, self.dialect), writes=True, atomic=True)
        self._migrated = True

    def _notice_fork(self) -> None:
        """The connections and the lock belong to the process that we were forked from."""
        if self._process != os.getpid():
            self._engine.dispose(close=False)
            self._process, self._write_lock = os.getpid(), self._write_lock and threading.RLock()
            weakref.finalize(self, _close_if_ours, self._engine, self._process)

    def _run(self, work: Callable[[Session], T], *, writes: bool, atomic: bool) -> T:
        def attempt(tries: int) -> T:
            self._notice_fork()
            with self._write_lock if writes and self._write_lock else nullcontext(), self._engine.connect() as conn:
                try:
                    if atomic:
                        conn.begin()
                        self.dialect.begin(conn, self._idle_limit)
                    result = work(self._session(conn, retried=tries > 0))
                    if atomic:
                        conn.commit()
                except BaseException as error:
                    self._clean_up(conn, error)
                    raise
                return result

        return self._with_retry(attempt)

    def _begun(self, idle_limit: float) -> Connection:
        conn = self.engine.connect().execution_options(**{HANDLER_ACTIONS: list[object]()})
        try:
            conn.begin()
            self.dialect.begin(conn, idle_limit)
        except BaseException as error:
            self._clean_up(conn, error)
            conn.close()
            raise
        return conn

    def _clean_up(self, conn: Connection, error: BaseException) -> None:
        """Leave no open transaction, and no connection in an unknown state, in the pool."""
        if conn.invalidated:
            return
        try:
            conn.connection.dbapi_connection.rollback()  # type: ignore[union-attr]
        except Exception:
            conn.invalidate()
        else:
            if not isinstance(error, Exception):
                conn.invalidate()

    def _with_retry(self, attempt: Callable[[int], T]) -> T:
        deadline, tries, lost_inserts = time.monotonic() + RETRY_SECONDS, 0, 0
        driver = self.engine.dialect.loaded_dbapi
        while True:
            try:
                return attempt(tries)
            except (SQLAlchemyError, driver.Error) as error:
                cause = _cause(error)
                # Another transaction inserted the same name or key first; the next try finds its row.
                lost_inserts += (lost := isinstance(cause, driver.IntegrityError))
                again = lost_inserts < MAX_LOST_INSERTS if lost else self.dialect.is_contention(cause)
                if not again or time.monotonic() > deadline:
                    raise self._failure(error) from None
            tries += 1
            time.sleep(random.uniform(0.0005, 0.0015))

    def _session(self, conn: Connection, *, retried: bool) -> Session:
        return Session(conn, self.dialect, self.namespace, self.clock, retried)

    def _failure(self, error: BaseException) -> StoreError:
        cause = " ".join(str(_cause(error)).partition("\nDETAIL")[0].split())[:500]
        if self.dialect.is_contention(_cause(error)) and self.dialect.one_writer:
            cause += ". If this code has a transaction open on that database, pass it as connection="
        return StoreError(f"the store {self.location.name} failed: {self.location.scrub(cause)}")


def _holds_sqlite_transaction(conn: Connection) -> bool:
    return bool(getattr(conn.connection.driver_connection, "in_transaction", False))


def _cause(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig is not None else error


def _close_if_ours(engine: Engine, process: int) -> None:
    if process == os.getpid():
        engine.dispose()


def _before_fork() -> None:
    for store in list(_stores):
        if store.location.path is not None:
            # SQLite's locks belong to a process. A child that inherits an open file trusts locks that it does not
            # hold, and what it commits is lost when the parent checkpoints and deletes the log.
            store.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
