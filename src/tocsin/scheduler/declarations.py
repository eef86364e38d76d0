"""A scheduler's tasks and jobs: those of the code, with those of its files laid over them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tocsin.config.configuration import Configuration
from tocsin.config.document import Document
from tocsin.config.sources import Source
from tocsin.engine.catalog import Catalog
from tocsin.engine.events import EventPublisher
from tocsin.handlers.app import Wrap
from tocsin.model.findings import Finding
from tocsin.model.settings import Settings
from tocsin.scheduler.catalog import build_catalog
from tocsin.scheduler.overlay import Overlay
from tocsin.scheduler.registry import Registry

if TYPE_CHECKING:
    from tocsin.actions.ping import Pinger


class Declared(NamedTuple):
    overlay: Overlay
    catalog: Catalog


class Declarations:
    """Works out what is declared when it is first needed, and again after each change."""

    def __init__(self, configuration: Configuration, events: EventPublisher, on_change: Callable[[], None]) -> None:
        self.registry = Registry(on_change=self.invalidate)  # the code's own
        self.wraps: list[Wrap] = []
        self.unusable: dict[str, str] = {}  # by file: why its present content is not in force
        self._configuration = configuration
        self._events = events
        self._on_change = on_change
        self._current: Declared | None = None
        self._overlay: Overlay | None = None  # the latest, which remembers each entry's last good form
        self._reported: Declared | None = None
        self._logged: set[str] = set()
        self._pinger: Pinger | None = None

    def invalidate(self) -> None:
        self._current = None
        self._on_change()

    @property
    def current(self) -> Declared:
        if current := self._current:  # without the lock, so that reloading a large file delays no lease renewal
            return current
        with self.registry.lock:
            return self._current or self._build(self._configuration.documents, self._configuration.settings)

    def catalog_to_run(self) -> Catalog:
        """Also logs the files' faults. Any earlier, the code might not have declared all that they refer to."""
        current = self.current
        if self._reported is not current:
            self._reported, self._logged = current, current.overlay.report(self._logged)
            for entry in current.catalog.entries.values():
                entry.handler.arguments.warn_of_missing_types()
        return current.catalog

    def findings(self) -> list[Finding]:
        """What the files say in vain, and the pings that fail."""
        faults = [*self.unusable.copy().values(), *(self._overlay.problems if self._overlay else ())]
        found = [Finding(f"{text}: `tocsin check` tries the mended file", "bad_declaration") for text in faults]
        return found + (self._pinger.findings() if self._pinger else [])

    def reload(self, source: Source, document: Document) -> list[str]:
        """Put a file's new content in force, or raise and change nothing. Returns the settings that need a restart."""
        with self.registry.lock:
            waiting = self._configuration.reload(source, document, self._build)
        self._on_change()
        return waiting

    def _build(self, documents: Sequence[Document], settings: Settings) -> Declared:
        overlay = Overlay(self.registry, documents, settings, self._overlay)
        declared = Declared(overlay, build_catalog(overlay.registry, settings, self.wraps))
        self._overlay = overlay
        if not self._pinger and any(job.ping for job in overlay.registry.jobs.values()):
            self._start_pinging()
        self._current = declared
        return declared

    def _start_pinging(self) -> None:
        """Only once a job asks for it: a listener slows every run, and the HTTP client is slow to import."""
        from tocsin.actions.ping import SUFFIXES, Pinger

        def url_of(name: str) -> str | None:
            job = self._overlay.registry.jobs.get(name) if self._overlay else None
            return job.ping if job else None

        self._pinger = Pinger(url_of)
        for event in SUFFIXES:
            self._events.subscribe(event, self._pinger)
