"""What a file says. A crontab's line becomes the table that would stand for it in TOML."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Entry:
    """One job's table, not yet checked."""

    name: str
    table: Any
    file: str
    line: int | None = None  # this and the next in a crontab only
    text: str = field(default="", repr=False)
    is_named: bool = False  # a line that has a name of its own

    @property
    def place(self) -> str:
        if self.line is not None:
            return at_line(self.file, self.line)
        return f"{self.file}, [jobs.{repr(self.name[:200])[1:-1]}]"


class BadLine(NamedTuple):
    line: int
    text: str
    cause: str


@dataclass
class Document:
    file: str
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    limits: dict[str, dict[str, Any]] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    bad_lines: list[BadLine] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pools: dict[str, str] = field(default_factory=dict)  # by name: the stored options
    faults: list[str] = field(default_factory=list)  # in a folder: those of its files

    @property
    def problems(self) -> list[str]:
        return [f"{at_line(self.file, bad.line)}: {bad.cause}" for bad in self.bad_lines] + self.faults


def at_line(file: str, line: int) -> str:
    return f"{file}, line {line}"


def entries_of(documents: Iterable[Document]) -> Iterator[Entry]:
    """Cron runs a repeated line as often as it is there, so each repeat gets a name of its own."""
    seen: Counter[str] = Counter()
    for document in documents:
        for entry in document.entries:
            seen[entry.name] += entry.line is not None
            repeats = entry.line is not None and seen[entry.name] > 1 and not entry.is_named
            yield replace(entry, name=f"{entry.name}-{seen[entry.name]}") if repeats else entry
