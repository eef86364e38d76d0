"""One connection for the length of one piece of work, bound to a namespace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, TypeVar

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Executable,
    Select,
    Table,
    bindparam,
    literal_column,
    null,
    select,
)

from tocsin.store.clock import StoreClock
from tocsin.store.dialects.base import Dialect, Query
from tocsin.store.dialects.batches import Values
from tocsin.store.dialects.sql import errors_of, execute_raw
from tocsin.store.tables import ROW_TYPES, STORED_FIELDS

T = TypeVar("T")
CHUNK = 2000
_getter = cache(attrgetter)


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), CHUNK):
        yield items[start : start + CHUNK]


def constant(value: str) -> ColumnElement[str]:
    """One of our own constants as a literal, since a partial index is matched against the statement's text."""
    return literal_column(f"'{value}'")


@cache
def _whole_rows(table: Table) -> Select[Any]:
    row_fields = fields(ROW_TYPES[table])
    last = max(index for index, field in enumerate(row_fields) if field.name in table.c)
    absent: dict[str, ColumnElement[int]] = {"queue_at": literal_column("0"), "cancelling": literal_column("0")}
    return select(
        *(
            table.c[field.name] if field.name in table.c else absent.get(field.name, null()).label(field.name)
            for field in row_fields[: last + 1]
        )
    )


def kept_select(table: Table, *columns: ColumnElement[Any]) -> Select[Any]:
    """The start of a query for `Session.ask`: these columns, or whole rows, of the namespace that asks."""
    return (select(*columns) if columns else _whole_rows(table)).where(table.c.namespace == bindparam("namespace"))


@cache
def _with_value(query: Query, column: Column[Any]) -> Query:
    return query.where(column == bindparam("value"))


@cache
def _all_but_id(table: Table) -> tuple[str, ...]:
    return tuple(name for name in STORED_FIELDS[table] if name != "id")


@lru_cache(maxsize=1024)
def _in_namespace(table: Table, namespace: str) -> ColumnElement[bool]:
    return table.c.namespace == namespace


class Session:
    """A connection and a namespace, with helpers to read and write whole rows. Every statement takes one as `db`."""

    def __init__(self, conn: Connection, dialect: Dialect, namespace: str, clock: StoreClock, retried: bool) -> None:
        self.conn = conn
        self.dialect = dialect
        self.namespace = namespace
        self.clock = clock
        self.retried = retried
        # In a caller's transaction, whose snapshot may be old: reads what is committed now.
        self.read_outside: Callable[[Callable[[Session], Any]], Any] | None = None

    @property
    def errors(self) -> tuple[type[Exception], ...]:
        """What a failing database raises."""
        return errors_of(self.conn)

    def now(self) -> int:
        sql = self.dialect.clock_sql
        return self.clock.now((lambda: int(self.fetch(sql)[0][0])) if sql else None)

    def fetch(self, sql: str, **parameters: object) -> Sequence[Values]:
        """For the few small queries that are asked all day. Their SQL may use `:namespace`."""
        rows: Sequence[Values] = execute_raw(self.conn, sql, parameters | {"namespace": self.namespace}).fetchall()
        return rows

    def change(self, sql: str, **parameters: object) -> int:
        """As `fetch`, for a write. Returns the number of rows that it matched."""
        count: int = execute_raw(self.conn, sql, parameters | {"namespace": self.namespace}).rowcount
        return count

    def ask(self, query: Query, **parameters: object) -> Sequence[Values]:
        """The rows of a query that was built once, from `kept_select`. Building one costs more than running it."""
        return self.dialect.kept_rows(self.conn, query, parameters | {"namespace": self.namespace})

    def ask_among(self, query: Query, column: Column[Any], values: Sequence[Any]) -> Sequence[Values]:
        """As `ask`, where a column has one of any number of values."""
        if len(values) == 1:
            return self.ask(_with_value(query, column), value=values[0])
        ask = partial(self.dialect.kept_rows_among, self.conn, query, {"namespace": self.namespace}, column)
        return [row for piece in chunks(values) for row in ask(piece)]

    def ours(self, table: Table) -> ColumnElement[bool]:
        return _in_namespace(table, self.namespace)

    def among(self, column: ColumnElement[T], values: Sequence[T]) -> ColumnElement[bool]:
        """`IN`, for one of `chunks`."""
        return column == values[0] if len(values) == 1 else self.dialect.among(column, values)

    def select(self, table: Table, *conditions: ColumnElement[bool]) -> Select[Any]:
        """Whole rows of this namespace, for `load`."""
        return _whole_rows(table).where(self.ours(table), *conditions)

    def load(self, row_type: type[T], query: Select[Any]) -> list[T]:
        return [row_type(*values) for values in self.rows(query)]

    def rows(self, query: Query) -> Sequence[Values]:
        return self.dialect.rows(self.conn, query)

    def column(self, query: Select[Any]) -> list[Any]:
        return [value for (value,) in self.rows(query)]

    def scalar(self, query: Select[Any]) -> Any:
        return self.conn.execute(query).scalar()

    def execute(self, statement: Executable) -> int:
        return self.conn.execute(statement).rowcount

    def insert(self, table: Table, rows: Sequence[object]) -> None:
        self.write(table, STORED_FIELDS[table], rows, "insert")

    def upsert(self, table: Table, rows: Sequence[object]) -> None:
        self.write(table, STORED_FIELDS[table], rows, "upsert")

    def insert_numbered(self, table: Table, rows: Sequence[Any]) -> None:
        """Insert rows and fill in the ids that they were given."""
        for row, number in zip(rows, self.write(table, _all_but_id(table), rows, "number"), strict=True):
            row.id = number

    def insert_copies(self, table: Table, like: object, column: str, values: Sequence[object]) -> None:
        """Insert `like` once for each value of one column, without the cost of making every row in Python."""
        shared = {name: getattr(like, name) for name in _all_but_id(table) if getattr(like, name) is not None}
        shared.pop(column, None)
        columns, same = (*shared, column), tuple(shared.values())
        for piece in chunks(values):
            self.dialect.write(self.conn, table, self.namespace, columns, [(*same, one) for one in piece], "insert")

    def write(self, table: Table, columns: tuple[str, ...], rows: Sequence[object], mode: str) -> list[int]:
        if not rows:
            return []
        return self.dialect.write(self.conn, table, self.namespace, columns, [*map(_getter(*columns), rows)], mode)
