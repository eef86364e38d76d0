"""A folder of crontabs, such as /etc/cron.d."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tocsin.config.document import Document
from tocsin.config.sources import Source, Stamp
from tocsin.errors import BadInput, TocsinError, TooLarge, short_repr

MAX_FILES = 10_000
_CHOSEN = re.compile(r"[A-Za-z0-9_-]+")
# What editors and package managers leave behind, which nobody expects to run.
_LEFTOVER = re.compile(r"[.#].*|.*(?:~|\.(?:bak|old|orig|disabled|md|dpkg-\w+|ucf-\w+|rpm\w+))", re.DOTALL)


@dataclass
class Folder(Source):
    """The files that cron would choose, as one document. A fault in one leaves the others alone."""

    _files: dict[str, Source] = field(default_factory=dict, repr=False)

    def stamp(self) -> Stamp:
        try:
            sources = self._sources(self._names())
        except BadInput:
            return None
        return 1, hash(tuple((name, source.stamp()) for name, source in sources.items()))

    def read(self) -> Document:
        self.read_at = self.stamp()
        names, whole = self._names(), Document(self.file)
        self._files = self._sources(names)
        if not self._files and not self.document and any(name.endswith((".py", ".toml")) for name in names):
            raise BadInput(f"{self.file}: it is a folder with no crontab: name the Python or TOML file to run")
        for source in self._files.values():
            try:
                document = source.read()
                if source.document and source.document.entries and source.read_at and source.read_at[0] == 0:
                    raise BadInput(f"{source.file} is empty, as after a failed write: delete it to remove its jobs")
                source.document = document
            except TocsinError as error:
                whole.faults.append(f"{error}; its jobs stay as they were" if source.document else str(error))
            if source.document:
                whole.entries += source.document.entries
                whole.faults += source.document.problems
                whole.warnings += source.document.warnings
        whole.warnings += [
            f"{self.file}: {short_repr(name)} is left out, as cron takes only names of letters, digits, - and _"
            for name in names
            if not _CHOSEN.fullmatch(name) and not _LEFTOVER.fullmatch(name)
        ]
        return whole

    def _names(self) -> list[str]:
        try:
            names = sorted(path.name for path in self.path.iterdir() if path.is_file())
        except OSError as error:
            raise BadInput(f"{self.file} cannot be read: {error.strerror}") from None
        if len(names) > MAX_FILES:
            raise TooLarge(f"{self.file} has more than {MAX_FILES:,} files")
        return names

    def _sources(self, names: list[str]) -> dict[str, Source]:
        return {name: self._files.get(name) or self._source(name) for name in names if _CHOSEN.fullmatch(name)}

    def _source(self, name: str) -> Source:
        source = Source(str(Path(self.file, name)), self.kind)
        source.path = self.path / name  # the working directory may have changed
        return source


def crontab_source(target: str, *, system: bool) -> Source:
    """The files of a folder named cron.d have a user column, as they have for cron."""
    if Path(target).is_dir():
        return Folder(target, "system" if system or Path(target).absolute().name == "cron.d" else "crontab")
    return Source(target, "system" if system else "crontab")
