"""The store under a framework's test runner, where it works on the test's own connection."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from sqlalchemy import Connection

from tocsin.store import tables
from tocsin.store.database import Store
from tocsin.store.dialects.sql import errors_of, query
from tocsin.store.failures import failure
from tocsin.store.handler_transaction import noted_as_open
from tocsin.store.plain_connections import as_connection
from tocsin.store.session import Session

T = TypeVar("T")


class LentStore(Store):
    """So it sees what the test has not committed, is rolled back with the test, and keeps no database in use."""

    _depth = 0  # of our own transactions, as a handler may make calls inside one

    def with_own_pool(self) -> Store:
        return self

    def host_transaction(self, connection: object) -> None:
        """Everything is in the test's transaction already."""

    def listen(self, hear: Callable[[str], None], stop: threading.Event) -> None:
        stop.wait()

    @contextmanager
    def handler_transaction(
        self, limit: float, last: Callable[[Session], object], is_stopped: Callable[[], bool]
    ) -> Iterator[Connection]:
        self.open()
        with self._transaction() as conn:
            with noted_as_open(conn):
                yield conn
            last(self.session(conn))

    def clear(self) -> None:
        """After a test that has committed its changes."""
        ours = [table for table in tables.metadata.sorted_tables if table is not tables.version]
        self.write(lambda db: [db.execute(table.delete()) for table in ours])

    def _run(self, work: Callable[[Session], T], *, writes: bool, atomic: bool) -> T:
        assert self.location.framework is not None
        if not self.is_open and not self.has_one_writer:  # only our own driver can set our dialect up, and migrate
            with self.location.framework.lend(), closing(self):
                return super()._run(work, writes=writes, atomic=atomic)
        with self._transaction() as conn:
            try:
                return work(self.session(conn))
            except errors_of(conn) as error:
                raise failure(self.location, error) from None

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        assert self.location.framework is not None
        with self.location.framework.lend() as (raw, has_begun):
            savepoint = f"SAVEPOINT tocsin_{self._depth}"
            is_nested = has_begun or self._depth
            query(raw, savepoint if is_nested else "BEGIN")
            self._depth += 1
            try:
                with as_connection(raw, self.engine) as conn:
                    conn.begin()
                    yield conn
            except BaseException:
                with suppress(raw.Error):
                    query(raw, f"ROLLBACK TO {savepoint}" if is_nested else "ROLLBACK")
                raise
            finally:
                self._depth -= 1
            query(raw, f"RELEASE {savepoint}" if is_nested else "COMMIT")
