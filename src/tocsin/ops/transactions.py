"""Runs use cases in transactions, and tells listeners and other services what came of them."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tocsin.bus import DEBOUNCE_SECONDS, Bus
from tocsin.ops.commit import commit
from tocsin.ops.unit_of_work import PendingEvent, TransactionOptions, UnitOfWork, Unreadable
from tocsin.store.database import Store
from tocsin.store.session import Session

T = TypeVar("T")


@dataclass
class TransactionRunner:
    """Gives each use case a `UnitOfWork`, commits it, and then publishes its events and wake-up hints."""

    store: Store
    options: TransactionOptions
    publish: Callable[[Sequence[PendingEvent], int], None]
    bus: Bus | None = None
    wake_callbacks: list[Callable[[str], None]] = field(default_factory=list)  # of the instance in this process
    announced_at: dict[str, float] = field(default_factory=dict)

    def with_own_pool(self, publish: Callable[[Sequence[PendingEvent], int], None]) -> "TransactionRunner":
        """For an instance, whose lease must not wait for the application's connections."""
        return replace(self, store=self.store.with_own_pool(), options=replace(self.options), publish=publish)

    def run(self, use_case: Callable[[UnitOfWork], T], connection: object = None, *, atomic: bool = True) -> T:
        """Without `atomic`, the use case must come down to a single write."""
        options = self.options
        host = self.store.host_transaction(connection) if connection else None

        def run_once(db: Session) -> tuple[UnitOfWork, T]:
            work = UnitOfWork(db, options)
            result = use_case(work)
            commit(work)
            if self.bus is None and (topics := work.topics if host else self._not_just_announced(work.topics)):
                db.dialect.announce(db.conn, db.namespace, " ".join(topics))
            return work, result

        while True:
            try:
                work, result = self.store.join(host, run_once) if host else self.store.write(run_once, atomic=atomic)
                break
            except Unreadable as parked:
                name, why = parked.args
                options = replace(options, parked=options.parked | {name: why})
        if host:
            host.on_commit(lambda: self._after_commit(work), next(iter(work.audit), None))
        else:
            self._after_commit(work)
        return result

    def _after_commit(self, work: UnitOfWork) -> None:
        if work.topics:
            for wake in self.wake_callbacks:
                wake(" ".join(work.topics))
            if self.bus is not None and (topics := self._not_just_announced(work.topics)):
                self.bus.announce(" ".join(topics))
        if work.events:
            self.publish(work.events, work.now)

    def _not_just_announced(self, topics: Iterable[str]) -> list[str]:
        """A listener polls again after the debounce, so it misses nothing."""
        now = time.monotonic()
        due = [topic for topic in topics if now - self.announced_at.get(topic, -1) >= DEBOUNCE_SECONDS]
        self.announced_at |= dict.fromkeys(due, now)
        return due
