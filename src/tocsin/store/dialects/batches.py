"""Packs many rows into few statements and parameters."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Table

from tocsin.model.rows import dumps

Values = Sequence[Any]
MAX_BATCH_BYTES = 2_000_000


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
