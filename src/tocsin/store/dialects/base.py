"""The hooks that each database fills in."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from sqlalchemy import Column, ColumnElement, Connection, Engine, Select, Table

from tocsin.store.claiming.base import Claiming
from tocsin.store.dialects.batches import Values

Query: TypeAlias = "Select[*tuple[Any, ...]]"


class Dialect(ABC):
    """What one kind of database does in its own way."""

    driver: str
    extra: str | None = None
    claiming: Claiming
    clock_sql: str | None = None  # the database's time in microseconds; none where that is this host's
    one_writer = False
    mixes_snapshots = False  # a caller's transaction may lock a row's newest version, and go on reading older ones
    locks_index_first = False  # a locking read locks an index entry before its row, the reverse of a claim
    poll_seconds = 0.8  # the most that a lost hint or a step of the clock costs

    @abstractmethod
    def prepare(self, raw: Any) -> int | None:
        """Set up a new connection of our own. Returns the server's id for it, unless a pooler is in between."""

    @abstractmethod
    def unfitness(self, conn: Connection, *, is_new: bool) -> str | None:
        """Why this database cannot hold a store, such as its version."""

    @abstractmethod
    def begin(self, conn: Connection, idle_limit: float) -> None:
        """Start a write transaction that the database ends if its process freezes for `idle_limit` seconds."""

    @abstractmethod
    def is_contention(self, error: BaseException) -> bool:
        """Whether the transaction lost a race for a lock, and will likely pass if run again."""

    @abstractmethod
    def is_read_only(self, error: BaseException) -> bool:
        """Whether a write was refused in a way that a new connection may not meet, as after a failover."""

    @abstractmethod
    def lacks_resources(self, error: BaseException) -> bool:
        """Whether it is short of disk or memory, or its disk fails. Smaller writes may pass all the while."""

    @abstractmethod
    def migration_lock(self, conn: Connection) -> AbstractContextManager[object]: ...

    @abstractmethod
    def write(
        self, conn: Connection, table: Table, namespace: str, columns: Sequence[str], rows: Sequence[Values], mode: str
    ) -> list[int]:
        """Store rows. `mode` is "insert", "upsert", or "number", which returns the ids that they were given."""

    @abstractmethod
    def lock_mark(self, conn: Connection, namespace: str, name: str) -> None:
        """Lock a row of the marks table, making it if need be."""

    @abstractmethod
    def among(self, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
        """The condition that a column has one of many values."""

    def rows(self, conn: Connection, query: Query) -> Sequence[Values]:
        return conn.execute(query).all()

    def kept_rows(self, conn: Connection, query: Query, parameters: Mapping[str, object]) -> Sequence[Values]:
        """For a query that lasts as long as the process, so that whatever is made from it may be kept too."""
        return conn.execute(query, parameters).all()

    def kept_rows_among(
        self,
        conn: Connection,
        query: Query,
        parameters: Mapping[str, object],
        column: Column[Any],
        values: Sequence[Any],
    ) -> Sequence[Values]:
        return conn.execute(query.where(self.among(column, values)), parameters).all()

    def note_growth(self, conn: Connection, table: Table) -> None:  # noqa: B027
        """Many rows were added at once."""

    def vacuum(self, conn: Connection, tables: Sequence[Table]) -> None:  # noqa: B027
        """Many rows of these were changed."""

    def abort(self, raw: Any) -> None:  # noqa: B027
        """From another thread, end a transaction whose lock would otherwise stop everyone."""

    def announce(self, conn: Connection, namespace: str, topics: str) -> None:  # noqa: B027
        """Tell other processes, when this commits, that there is work."""

    def listen(self, engine: Engine, namespace: str, hear: Callable[[str], None], stop: threading.Event) -> None:
        """Call `hear(topics)` on each hint from another process, until `stop` is set."""
        stop.wait()
