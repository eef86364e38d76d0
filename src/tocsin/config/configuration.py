"""Where a scheduler's settings and files come from, and which outranks which."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tocsin._util.log import log
from tocsin._util.sizes import Sizes
from tocsin.config.document import Document
from tocsin.config.sources import Source, check_addresses, settings_of
from tocsin.errors import BadInput, short_repr
from tocsin.model.settings import Settings, read_settings

# The settings that only declarations use, so that a running instance can follow a change.
RELOADED_SETTINGS = frozenset({"tz", "notify", "mail", "defaults"})
# Called with each new configuration before anything uses it; see `import_overrides`.
creation_hooks: "list[Callable[[Configuration], None]]" = []


class Configuration:
    """Flags over arguments over variables over files. The files are read on first use."""

    def __init__(self, arguments: Mapping[str, Any], config: object, on_override: Callable[[], None]) -> None:
        store = arguments["store"]
        self.engine = None if isinstance(store, str) else store  # an `Engine`, `URL` or `Framework` given as the store
        self._given = read_settings({**arguments, "store": store if isinstance(store, str) else None})
        check_addresses(self._given, self.engine)
        config = os.environ.get("TOCSIN_CONFIG", "").strip() or None if config is None else config
        if not isinstance(config, str | os.PathLike | None):
            raise BadInput(f"bad config {short_repr(config)}: give the path of a TOML file")
        self.sources = [] if config is None else [Source(os.fspath(config), "toml")]
        self.fallbacks: dict[str, Any] = {}  # settings that rank below the files'
        self.creates_store = True
        self._resolved: Settings | None = None
        self._on_override = on_override

    @property
    def settings(self) -> Settings:
        if self._resolved is None:
            self._resolved = self._settings_with(self.documents) if self.sources or self.fallbacks else self._given
            if not self._resolved.log:
                log.setLevel("ERROR")
        return self._resolved

    @property
    def sizes_so_far(self) -> Sizes:
        """For decorators, which must read no file."""
        return (self._resolved or self._given).sizes

    @property
    def documents(self) -> list[Document]:
        return [source.load() for source in self.sources]

    @property
    def limits(self) -> dict[str, dict[str, Any]]:
        """The `[limits.NAME]` tables of the config file, as they are written."""
        return {name: table for document in self.documents for name, table in document.limits.items()}

    def override(self, **flags: object) -> None:
        """Settings from the command line, which outrank all others. It must come before the first use."""
        given = {key: value for key, value in flags.items() if value is not None}
        self._given, self._resolved = read_settings(self._given.given | given), None
        self.engine = None if "store" in given else self.engine
        self._on_override()

    def reload(
        self, source: Source, document: Document, apply: Callable[[list[Document], Settings], object]
    ) -> list[str]:
        """Take a file's new content, unless `apply` raises. Returns the changed settings that need a restart."""
        documents = [document if other is source else other.load() for other in self.sources]
        old, new = self.settings, self._settings_with(documents)
        kept = {key: value for key, value in old.given.items() if key not in RELOADED_SETTINGS}
        settings = read_settings(kept | {key: new.given.get(key) for key in RELOADED_SETTINGS})
        apply(documents, settings)
        source.document, self._resolved = document, settings
        return [key for key, value in new if value != getattr(settings, key)]

    def _settings_with(self, documents: Sequence[Document]) -> Settings:
        given = self._given.given
        outranked = {*given} if self.engine is None else {*given, "store"}
        return read_settings(self.fallbacks | settings_of(documents, outranked) | given)
