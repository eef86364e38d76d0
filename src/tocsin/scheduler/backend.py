"""A scheduler's store and bus."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from uuid import uuid4

from tocsin import ops
from tocsin.bus import open_bus
from tocsin.config.configuration import Configuration
from tocsin.engine.catalog import Catalog
from tocsin.engine.events import EventPublisher
from tocsin.model.definitions import Manifest
from tocsin.model.hosts import host_of
from tocsin.scheduler.declarations import Declarations
from tocsin.store.clock import Clock
from tocsin.store.framework import Framework

if TYPE_CHECKING:
    from tocsin.ops.transactions import TransactionRunner
    from tocsin.ops.unit_of_work import UnitOfWork
    from tocsin.store.database import Store
    from tocsin.store.location import Location
    from tocsin.store.session import Session


T = TypeVar("T")


@dataclass
class Backend:
    """Opens the store on first use, and runs the queries and use cases of the public calls. A sandbox has its own."""

    configuration: Configuration
    declarations: Declarations
    events: EventPublisher
    clock: Clock | None
    sandbox: "Location | None" = None  # in place of the configured store, with a namespace of its own and no bus
    has_ticked: bool = False
    will_start: bool = False
    _transactions: "TransactionRunner | None" = None
    _published: Catalog | None = None
    _framework: Framework | None = None  # that of the open store
    _is_lent: bool = False  # whether that is a `LentStore`

    @property
    def transactions(self) -> "TransactionRunner":
        if self._framework and self._transactions and self._framework.is_testing != self._is_lent:
            self.reset()
        if self._transactions is None:
            with self.declarations.registry.lock:
                self._transactions = self._transactions or self._open()
        return self._transactions

    @property
    def store(self) -> "Store":
        return self.transactions.store

    def read(self, query: "Callable[[Session], T]") -> T:
        store, connection = self.store, self.joined(None)
        self._publish_missing(connection)
        host = store.host_transaction(connection) if connection else None
        return store.join(host, query) if host else store.read(query)

    def transact(self, use_case: "Callable[[UnitOfWork], T]", connection: object = None) -> T:
        connection = self.joined(connection)
        self._publish_missing(connection)
        return self.transactions.run(use_case, connection)

    def joined(self, connection: object) -> object:
        """The caller's transaction: the one that it gave, or else the one that its framework has open."""
        framework = self.store.location.framework
        return framework.transaction() if framework and connection is None else connection

    def close(self) -> None:
        if self._transactions is not None:
            self.store.close()

    def reset(self) -> None:
        """The settings have changed, so the next use opens the store that they now name."""
        self._transactions = self._published = None

    def _open(self) -> "TransactionRunner":
        from tocsin.store.database import Store
        from tocsin.store.lent import LentStore
        from tocsin.store.location import Location

        settings = self.configuration.settings
        location = self.sandbox or Location(self.configuration.engine or settings.store)
        namespace = f"sandbox-{uuid4().hex}" if self.sandbox else settings.namespace
        lease = settings.lease.total_seconds()
        self._framework = location.framework
        self._is_lent = is_testing = location.framework is not None and location.framework.is_testing
        store = (LentStore if is_testing else Store)(
            location, namespace, self.clock, lease, create=self.configuration.creates_store
        )
        bus = None if settings.bus is None or self.sandbox or is_testing else open_bus(settings.bus, namespace)
        options = ops.unit_of_work.TransactionOptions(
            settings.sizes, settings.plan, {}, notify_on=settings.notify_on, web_url=settings.web_url
        )
        return ops.transactions.TransactionRunner(store, options, self.events.publish, bus)

    def _publish_missing(self, connection: object = None) -> None:
        """Calls see this program's tasks and declared jobs even if it was never started."""
        transactions, catalog = self.transactions, self.declarations.current.catalog
        if self._published is catalog or (connection is None and self.store.is_locked_by_caller):
            return
        transactions.options.local_schedules = catalog.local_schedules
        if catalog.entries or catalog.manifest.jobs:
            # Through another connection, unless the caller may be holding the only write lock.
            joined = connection if self.store.has_one_writer else None
            program = self.configuration.settings.name
            transactions.run(
                partial(ops.declarations.publish_missing, program=program, manifest=self._to_publish(catalog)), joined
            )
            if joined is not None or self._is_lent:  # the caller may still roll back
                return
        self._published = catalog

    def _to_publish(self, catalog: Catalog) -> Manifest:
        """A machine that only imports the program, such as a laptop, gets no jobs of its own: they would never run."""
        manifest, is_private = catalog.manifest, self.sandbox or self.store.location.in_memory
        if self.will_start or is_private or self.configuration.settings.host:
            return manifest
        return manifest._replace(jobs={n: job for n, job in manifest.jobs.items() if not host_of(n, job.policy)})
