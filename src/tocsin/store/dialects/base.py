"""The hooks that each database fills in."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import URL, ColumnElement, Connection, Engine, Select, Table, text

from tocsin.rows import dumps

Values = Sequence[Any]
MAX_BATCH_BYTES = 2_000_000
PROMOTED_AT_ONCE = 10_000


class Claim(NamedTuple):
    owner: int
    token: int
    host: str
    tasks: tuple[str, ...]  # sorted
    limit: int
    now: int
    due_by: int  # the same as `now`, but for `tick`, which stops the clock for what counts as due
    promoting: bool  # timed runs have come due, and must first be made ready


class Success(NamedTuple):
    """A result that leads to nothing else."""

    id: int
    token: int | None
    finished_at: int
    result: str | None


class FastPath(ABC):
    """The hot steps as single statements outside any transaction, so that no lock waits for Python's GIL."""

    @abstractmethod
    def claim(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        """Take ready runs that have no bucket, and return them as `RunRow` values."""

    @abstractmethod
    def succeed(self, conn: Connection, successes: Sequence[Success]) -> int:
        """Move to the history the runs that still have their token and no request to cancel. Returns how many."""


class Dialect(ABC):
    driver: str
    extra: str | None = None
    fast: FastPath | None = None
    clock_sql: str | None = None  # the database's time in microseconds; none where that is this host's
    one_writer = False
    mixes_snapshots = False  # a caller's transaction may lock a row's newest version, and go on reading older ones
    poll_seconds = 0.8  # the most that a lost hint or a step of the clock costs

    def connect_args(self, url: URL) -> dict[str, Any]:
        return {}

    @abstractmethod
    def prepare(self, raw: Any) -> None:
        """Set up a new connection of our own."""

    @abstractmethod
    def begin(self, conn: Connection, idle_limit: float) -> None:
        """Start a write transaction that the database ends if its process freezes for `idle_limit` seconds."""

    @abstractmethod
    def is_contention(self, error: BaseException) -> bool:
        """Whether the transaction lost a race for a lock, and will likely pass if run again."""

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
    def ready(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        """Lock the most urgent ready runs that nobody else has locked."""

    @abstractmethod
    def promote(self, conn: Connection, namespace: str, now: int) -> None:
        """Make ready the timed runs that are due."""

    @abstractmethod
    def among(self, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
        """The condition that a column has one of many values."""

    def rows(self, conn: Connection, query: Select[*tuple[Any, ...]]) -> Sequence[Values]:
        return conn.execute(query).all()

    def note_growth(self, conn: Connection, table: Table) -> None:  # noqa: B027
        """Many rows were added at once."""

    def abort(self, raw: Any) -> None:  # noqa: B027
        """From another thread, end a transaction whose lock would otherwise stop everyone."""

    def announce(self, conn: Connection, namespace: str, topics: str) -> None:  # noqa: B027
        """Tell other processes, when this commits, that there is work."""

    def listen(self, engine: Engine, namespace: str, hear: Callable[[str], None], stop: threading.Event) -> None:
        """Call `hear(topics)` on news from other processes, until `stop` is set."""
        stop.wait()


def plainly(conn: Connection, sql: str, parameters: Mapping[str, Any]) -> Any:
    """The driver's cursor on a statement with `:named` parameters, at a fraction of SQLAlchemy's cost for a call."""
    if conn.dialect.is_async or conn.dialect.driver not in ("pysqlite", "psycopg", "pymysql"):  # a caller's own
        return conn.execute(text(sql), parameters)
    cursor = conn.connection.dbapi_connection.cursor()  # type: ignore[union-attr]
    cursor.execute(sql if conn.dialect.name == "sqlite" else in_pyformat(sql), parameters)
    return cursor


@lru_cache(maxsize=512)
def in_pyformat(sql: str) -> str:
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", sql)


class Shape(NamedTuple):
    """The columns of a write. One that is null in every row is in neither list."""

    shared: tuple[str, ...]  # the same in every row, so sent once as a parameter of that name
    varying: tuple[str, ...]  # sent in the JSON parameter `rows`


def factor(columns: Sequence[str], rows: Sequence[Values]) -> tuple[dict[str, Any], dict[str, Values]]:
    """By column: the value that all rows share, unless it is null, and the values that vary. Few of a batch's do."""
    if len(rows) == 1:
        return {name: value for name, value in zip(columns, rows[0], strict=True) if value is not None}, {}
    by_name = dict(zip(columns, zip(*rows, strict=True), strict=True))
    varying: dict[str, Values] = {name: each for name, each in by_name.items() if each.count(each[0]) < len(each)}
    return {name: each[0] for name, each in by_name.items() if name not in varying and each[0] is not None}, varying


def factored(columns: Sequence[str], rows: Sequence[Values]) -> Iterator[tuple[Shape, dict[str, Any], int]]:
    """Pieces of a write: each one's shape, parameters and number of rows."""
    shared, varying = factor(columns, rows)
    shape = Shape(tuple(shared), tuple(varying))
    if len(rows) == 1:
        yield shape, shared, 1
        return
    for piece, document in batches([*zip(*varying.values(), strict=True)] or [()] * len(rows)):
        yield shape, shared | {"rows": document}, len(piece)


def batches(rows: Sequence[Values]) -> Iterator[tuple[Sequence[Values], str]]:
    """Rows with their JSON, in pieces that every database accepts as one parameter."""
    for start in range(0, len(rows), 2000):
        piece = rows[start : start + 2000]
        document = dumps(piece)
        if len(document) <= MAX_BATCH_BYTES or len(piece) == 1:
            yield piece, document
        else:
            yield from batches(piece[: len(piece) // 2])
            yield from batches(piece[len(piece) // 2 :])


def on_conflict_update(table: Table, columns: Sequence[str]) -> str:
    keys = [column.name for column in table.primary_key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in keys)
    return f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"


def claimable(owner: str, due_by: str) -> str:
    """The SQL condition on a ready run, given the placeholders for the claimant and the time."""
    return f"state = 'ready' AND (expires_at IS NULL OR expires_at > {due_by}) AND (owner IS NULL OR owner = {owner})"


def claimed(owner: str, token: str, host: str, now: str) -> str:
    """The SQL assignments that make a run someone's; `ops.claims` does the same in Python."""
    return (
        f"state = 'running', owner = {owner}, token = {token}, host = {host}, attempt = attempt + 1, "
        f"started_at = coalesce(started_at, CASE WHEN due_at > {now} THEN due_at ELSE {now} END)"
    )


# What a plain success carries over from the queue to the history as it is.
CARRIED = (
    "id, namespace, task, job, kind, niceness, due_at, scheduled_for, listed_at, args, started_at, attempt, "
    "dedupe_key, parent, gather, policy, checkpoint, host, notes_json"
)
