"""The files of one program: reading them, and reading them again."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, Literal

from tocsin.bus import open_bus
from tocsin.config.crontab import parse_crontab
from tocsin.config.document import BadLine, Document, Entry
from tocsin.config.toml import expand, parse_toml
from tocsin.errors import BadInput, TooLarge
from tocsin.model.settings import Settings, read_settings
from tocsin.store.framework import Framework

MAX_BYTES = 10_000_000
_MAX_COMPARISONS = 2500
_URL_SETTINGS = ("store", "bus", "notify", "mail")
# Some of what `Location` accepts. To ask it would load SQLAlchemy, which a program may never need.
_PLAIN_STORE = re.compile(
    r"memory|sqlite:///[\w./-]+|(postgres|postgresql|mysql|mariadb)(\+psycopg2?|\+asyncpg|\+pymysql)?://"
    r"([\w.-]+(:[^\s@/]*)?@)?[\w.-]+(:\d{1,5})?/[\w-]+(\?[\w=&./-]*)?",
    re.ASCII,
)

Stamp = tuple[int, ...] | None


@dataclass
class Source:
    """Making one reads nothing."""

    file: str
    kind: Literal["toml", "crontab", "system"]
    path: Path = field(init=False)
    read_at: Stamp = None  # the file's stamp when it was last read, well or not
    document: Document | None = None  # what is in force

    def __post_init__(self) -> None:
        # Absolute, so that a later change of directory does not move it; not resolved, as a link may be repointed.
        self.path = Path(self.file).expanduser().absolute()

    def stamp(self) -> Stamp:
        try:
            stat = self.path.stat()
        except (OSError, ValueError):
            return None
        return stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns

    def load(self) -> Document:
        if self.document is None:
            self.document = self.read()
        return self.document

    def read(self) -> Document:
        """The file as it is now. A line that has turned bad keeps the job that it had."""
        self.read_at = self.stamp()
        if self.kind == "toml":
            return parse_toml(self._text("strict"), self.file)
        # Cron does not mind what bytes a comment holds.
        document = parse_crontab(self._text("surrogateescape"), self.file, system=self.kind == "system")
        return document if self.document is None else _keeping(self.document, document)

    def _text(self, errors: str) -> str:
        try:
            with self.path.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            raise BadInput(f"{self.file} cannot be read: {getattr(error, 'strerror', error)}") from None
        if len(data) > MAX_BYTES:
            raise TooLarge(f"{self.file} is over the limit of {MAX_BYTES // 1_000_000} MB")
        if b"\0" in data:
            raise BadInput(f"{self.file} is not UTF-8 text, as it holds NUL bytes: save it as UTF-8")
        try:
            with TextIOWrapper(BytesIO(data), "utf-8-sig", errors) as text:
                return text.read()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise BadInput(f"{self.file}, line {line}: this is not UTF-8 text: save the file as UTF-8") from None


def settings_of(documents: Iterable[Document], outranked: Collection[str]) -> dict[str, Any]:
    """The files' settings, a later file's over an earlier one's. The `${VAR}` of an outranked one need not be set."""
    values: dict[str, Any] = {}
    for document in documents:
        try:
            own = {
                key: expand(value, key) if key in _URL_SETTINGS else value
                for key, value in document.settings.items()
                if key not in outranked
            }
            check_addresses(read_settings(own))
        except BadInput as error:
            raise BadInput(f"{document.file}: {error}") from None
        values |= own
    return values


def check_addresses(settings: Settings, engine: object = None) -> None:
    """Refuse a bad `store` or `bus` where it is given. It connects to neither."""
    # A framework's test runner may yet choose another database.
    if not (isinstance(engine, Framework) if engine else _PLAIN_STORE.fullmatch(settings.store)):
        from tocsin.store.location import Location

        Location(engine or settings.store)
    if settings.bus is not None:
        open_bus(settings.bus, settings.namespace)


def _keeping(earlier: Document, document: Document) -> Document:
    """A line has no name, so a bad one stands for the vanished job most like it, or else for the one in its place."""
    if not document.bad_lines:
        return document
    left: dict[str, list[Entry]] = {}
    for entry in earlier.entries:
        left.setdefault(entry.name, []).append(entry)
    for entry in document.entries:
        if left.get(entry.name):
            left[entry.name].pop(0)
    gone = {entry.line: entry for entries in left.values() for entry in entries}
    # What was bad before and stood for no job does not come to stand for one that is deleted.
    idle = {bad.text for bad in earlier.bad_lines} - {entry.text for entry in gone.values()}
    compare = len(gone) * len(document.bad_lines) <= _MAX_COMPARISONS
    for index, bad in enumerate(document.bad_lines):
        had = (_most_like(bad, gone.values()) if compare else None) or gone.get(bad.line)
        if had and bad.text not in idle:
            del gone[had.line]
            document.entries.append(replace(had, line=bad.line, text=bad.text))
            document.bad_lines[index] = bad._replace(cause=f"{bad.cause}; the job {had.name} stays as it was")
    document.entries.sort(key=lambda entry: entry.line or 0)
    return document


def _most_like(bad: BadLine, entries: Iterable[Entry]) -> Entry | None:
    by_text = {entry.text[:150]: entry for entry in entries}
    return next((by_text[text] for text in get_close_matches(bad.text[:150], by_text, n=1, cutoff=0.7)), None)
