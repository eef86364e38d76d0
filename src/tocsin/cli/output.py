"""Writes to the terminal. Whatever passes through here is text: never markup, never an escape code."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tocsin._util.times import format_duration, parse_zone

# Control characters but tab and newline, those that reorder or break lines, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = (
    dict.fromkeys(["active", "succeeded", "live"], "green")
    | dict.fromkeys(["paused", "pending_approval", "awaiting_input", "skipped"], "yellow")
    | dict.fromkeys(["failed", "disabled", "gone"], "red")
    | dict.fromkeys(["done", "retired", "cancelled"], "dim")
    | {"running": "cyan"}
)

MAX_FITTED_ROWS = 1000  # fitting a table to the terminal is slow

Cell = Text | str | int | None


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "", *, err: bool = False, end: str = "\n") -> None:
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"  # a StringIO has none
    print(safe(text).encode(encoding, "backslashreplace").decode(encoding), end=end, file=stream, flush=True)


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2))


def say_records(records: Iterable[Any]) -> None:
    from tocsin.model.records import as_json

    say_json([as_json(record) for record in records])


def say_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Columns that are empty throughout are left out. Into a pipe, each row is one line however long."""
    cells = [[cell if isinstance(cell, Text) else _one_line(cell) for cell in row] for row in rows]
    used = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    widths = {index: max(len(headings[index]), *(cell_len(str(row[index])) for row in cells)) for index in used}
    if not sys.stdout.isatty() or len(cells) > MAX_FITTED_ROWS:
        for line in [headings, *cells]:
            texts = {index: str(line[index]) for index in used}
            say("  ".join(text + " " * (widths[index] - cell_len(text)) for index, text in texts.items()).rstrip())
        return
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index in used:
        table.add_column(headings[index], overflow="fold")
    for row in cells:
        table.add_row(*(Text(cell) if isinstance(cell := row[index], str) else cell for index in used))
    Console().print(table)


def _one_line(cell: str | int | None) -> str:
    return "" if cell is None else " ".join(safe(str(cell)).split())


def state(word: str) -> Text:
    return Text(safe(word), _COLOURS.get(word, ""))


def when(instant: datetime | None, zone: str = "UTC") -> str:
    return "" if instant is None else f"{instant.astimezone(parse_zone(zone)):%Y-%m-%d %H:%M:%S %Z}"


def span(duration: timedelta) -> str:
    """Roughly: to the millisecond under a minute, then to the second."""
    unit = timedelta(milliseconds=1) if duration < timedelta(minutes=1) else timedelta(seconds=1)
    rounded = round(duration / unit) * unit
    if timedelta(seconds=1) <= rounded < timedelta(minutes=1):
        return f"{rounded.total_seconds():.1f}s"
    return format_duration(rounded) if rounded else "0ms"


@contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    """A spinner and the time so far, on a terminal only. It gives a function that changes the words."""
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    if not sys.stderr.isatty():
        yield lambda _: None
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(safe(doing), total=None)
        yield lambda words: display.update(task, description=safe(words))
