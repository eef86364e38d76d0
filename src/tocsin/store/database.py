"""The store: runs work in transactions, again if it loses a race, and reports failures in our words."""

import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from tocsin.errors import BadInput, NotFound, StoreError
from tocsin.model.findings import Finding
from tocsin.store import joining, migrate
from tocsin.store.clock import Clock, StoreClock
from tocsin.store.commit_poller import CommitPoller
from tocsin.store.dialects.sql import driver_of, errors_of
from tocsin.store.failures import MAX_LOST_INSERTS, cause_of, failure, is_lost_insert
from tocsin.store.handler_transaction import HANDLERS, Turns, guarded, open_transaction
from tocsin.store.host_transaction import HostTransaction, after_commit
from tocsin.store.location import Location
from tocsin.store.pools import Pools, Spares, allow_waits
from tocsin.store.session import Session

T = TypeVar("T")
RETRY_SECONDS = 60
MIGRATION_SECONDS = 3600
# A frozen process loses its locks this long after its lease, well within the five seconds that G3 allows.
LOCK_SLACK_SECONDS = 2

_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    """`lease` sets how long it waits for a silent server. With `create=False` a missing store is an error."""

    def __init__(
        self, location: Location, namespace: str, clock: Clock | None, lease: float, *, create: bool = True
    ) -> None:
        self.location = location
        self.dialect = location.dialect
        self.has_one_writer = self.dialect.one_writer
        self.namespace = namespace
        self.clock = StoreClock(clock)
        self.is_open = False
        self._idle_limit = lease + LOCK_SLACK_SECONDS
        self._create = create
        self._pools = Pools(location, lease)
        # Threads of one process wait here, which is quicker than polling SQLite's own lock.
        self._write_lock = threading.RLock() if self.dialect.one_writer else None
        self._make_pools()

    def with_own_pool(self) -> "Store":
        """The same store through a pool of its own, which no handler can exhaust."""
        self._notice_fork()
        other = copy(self)
        other._make_pools()  # noqa: SLF001 - of this very class
        return other

    def close(self) -> None:
        self._notice_fork()
        self._poller.stop()
        self.close_connections()

    def close_connections(self) -> None:
        self._notice_fork()
        _close_if_ours(self._process, self._spares, self._engine, self._handlers_engine)

    def problem(self) -> Finding | None:
        if (silence := self._pools.silence()) is None:
            return None
        return Finding(f"the store {self.location.name} has not replied for {silence:.0f} s", "store_silent")

    @property
    def engine(self) -> Engine:
        self._notice_fork()
        return self._engine

    @property
    def is_locked_by_caller(self) -> bool:
        """Whether this code runs in a handler's transaction that holds the only write lock."""
        return self.has_one_writer and open_transaction() is not None

    @property
    def poll_seconds(self) -> float:
        return self.dialect.poll_seconds

    def read(self, work: Callable[[Session], T]) -> T:
        self.open()
        if not self.location.in_memory:
            return self._run(work, writes=False, atomic=False)
        # In memory a writer shuts out readers, so a handler reads through the transaction that it has open.
        if (conn := open_transaction()) is not None and conn.engine is self._handlers_engine:
            return self._with_retry(lambda _: work(self.session(conn)))
        # In a shared cache a plain read locks its tables, and a handler's write to one of them would fail.
        return self._run(work, writes=True, atomic=self.location.has_shared_cache)

    def write(self, work: Callable[[Session], T], *, atomic: bool = True) -> T:
        """`work` may be called more than once. Only a single statement may do without `atomic`."""
        self.open()
        return self._run(work, writes=True, atomic=atomic)

    def host_transaction(self, connection: object) -> HostTransaction | None:
        """None for a connection in autocommit, which has no transaction to keep several writes whole."""
        return joining.host_transaction(self, connection, self._poller)

    def join(self, host: HostTransaction, work: Callable[[Session], T]) -> T:
        """Do `work` in the caller's transaction."""
        return joining.join(self, host, work)

    @contextmanager
    def handler_transaction(
        self, limit: float, last: Callable[[Session], object], is_stopped: Callable[[], bool]
    ) -> Iterator[Connection]:
        """Around a handler's code, for `limit` seconds, then `last`. It is not retried, and errors pass through."""
        self.open()
        self._notice_fork()
        begin = partial(self._with_retry, lambda _: self._begin_for_handler(limit))
        with self._turns.take(begin, is_stopped) as conn:
            try:
                with allow_waits(conn, limit), guarded(conn, self.dialect, limit):
                    yield conn
                try:
                    last(self.session(conn))
                    # On a server a failed commit has rolled back, and a second one would pass for a success.
                    commit = driver_of(conn).commit
                    self._with_retry(lambda _: commit()) if self.has_one_writer else commit()
                except errors_of(conn) as error:
                    raise failure(self.location, error) from None
            except BaseException as error:
                if self.dialect.is_read_only(cause_of(error)):
                    self._pools.reconnect()
                conn.invalidate()
                raise
            actions = after_commit(conn).take()
        for action in actions:
            action()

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
        if self.is_open:
            return
        version, path = self.format(), self.location.path
        if version == 0 and not self._create:
            raise NotFound(f"there is no store at {self.location.name}: run a job there first, or `tocsin migrate`")
        if path is not None and not path.parent.is_dir():
            raise BadInput(f"bad store {self.location.name}: the folder {path.parent} does not exist")
        self._run(lambda db: self.check_fitness(db.conn, is_new=version == 0), writes=False, atomic=False)
        if version < migrate.LATEST:
            self._run(self._upgrade, writes=True, atomic=True)
        self.is_open = True

    def check_fitness(self, conn: Connection, *, is_new: bool) -> None:
        if why := self.dialect.unfitness(conn, is_new=is_new):
            raise StoreError(f"the store {self.location.name} cannot be used: {why}")

    def session(self, conn: Connection, *, retried: bool = False) -> Session:
        return Session(conn, self.dialect, self.namespace, self.clock, retried)

    def _upgrade(self, db: Session) -> None:
        with allow_waits(db.conn, MIGRATION_SECONDS):
            migrate.upgrade(db.conn, self.dialect)

    def _make_pools(self) -> None:
        """Handlers' transactions have their own, so that they keep no call waiting."""
        self._engine, self._handlers_engine = self._pools.create(), self._pools.create()
        self._start_in_this_process()
        _stores.add(self)

    def _start_in_this_process(self) -> None:
        self._process = os.getpid()
        self._turns, self._poller = Turns(self.has_one_writer), CommitPoller(weakref.WeakMethod(self.read))
        self._spares = Spares(self._engine)
        weakref.finalize(self, _close_if_ours, self._process, self._spares, self._engine, self._handlers_engine)

    def _notice_fork(self) -> None:
        """The connections and the locks belong to the process that we were forked from."""
        if self._process != os.getpid():
            self._engine.dispose(close=False)
            self._handlers_engine.dispose(close=False)
            self._write_lock = self._write_lock and threading.RLock()
            self._start_in_this_process()

    def _run(self, work: Callable[[Session], T], *, writes: bool, atomic: bool) -> T:
        def attempt(tries: int) -> T:
            self._notice_fork()
            pool = self._spares if self.location.in_memory else self._engine
            with self._write_lock if writes and self._write_lock else nullcontext(), pool.connect() as conn:
                try:
                    if atomic:
                        conn.begin()
                        self.dialect.begin(conn, self._idle_limit)
                    result = work(self.session(conn, retried=tries > 0))
                    if atomic:
                        conn.commit()
                except BaseException as error:
                    self._clean_up(conn, error)
                    raise
                return result

        return self._with_retry(attempt)

    def _begin_for_handler(self, limit: float) -> Connection | None:
        conn = None
        try:
            conn = self._handlers_engine.connect().execution_options(**{HANDLERS: True})
            conn.begin()
            self.dialect.begin(conn, max(limit, self._idle_limit))
        except BaseException as error:
            if conn is not None:
                self._clean_up(conn, error)
                conn.close()
            if not self.dialect.is_contention(cause_of(error)):
                raise
            return None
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
                if is_lost_insert(error):
                    again = (lost_inserts := lost_inserts + 1) < MAX_LOST_INSERTS
                elif self.dialect.is_read_only(cause_of(error)):
                    self._pools.reconnect()
                    again = tries == 0
                else:
                    again = self.dialect.is_contention(cause_of(error))
                if not again or time.monotonic() > deadline:
                    is_locked = self.has_one_writer and self.dialect.is_contention(cause_of(error))
                    advice = "If this code has a transaction open on that database, pass it as connection="
                    raise failure(self.location, error, advice * is_locked) from None
            tries += 1
            time.sleep(random.uniform(0.0005, 0.0015))


def _close_if_ours(process: int, *pools: Spares | Engine) -> None:
    if process == os.getpid():
        for pool in pools:
            pool.dispose()


def _before_fork() -> None:
    for store in list(_stores):
        if store.location.path is not None:
            # SQLite's locks belong to a process. A child that inherits an open file trusts locks that it does not
            # hold, and what it commits is lost when the parent checkpoints and deletes the log.
            store.close_connections()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
