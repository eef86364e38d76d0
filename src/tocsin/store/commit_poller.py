"""Learns that a caller's transaction has committed, where nothing tells us, from its audit entry turning up."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import select

from tocsin.errors import TocsinError
from tocsin.model.rows import AuditRow
from tocsin.store.host_transaction import Action
from tocsin.store.session import Session, chunks
from tocsin.store.tables import audit

GIVE_UP_SECONDS = 600  # a rollback looks like a transaction that is still open
Key = tuple[int, str, str | None, int | None]


class CommitPoller:
    """Its thread lives while an entry is expected. `read` is a weak reference to the store's method."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._expected: dict[Key, tuple[Action, float]] = {}
        self._thread: threading.Thread | None = None

    def expect(self, action: Action, entry: AuditRow | None) -> None:
        if entry is None:  # such a call has no events, and workers find its runs by polling
            return
        with self._lock:
            self._expected[entry.at, entry.action, entry.job, entry.run_id] = action, time.monotonic()
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._poll, name="tocsin-commits", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        """Expect nothing more. It waits for a read under way, whose connection would otherwise outlive its pool."""
        with self._reading, self._lock:
            self._expected.clear()

    def _poll(self) -> None:
        while expected := self._still_expected():
            newest = max(since for _, since in expected.values())
            time.sleep(min(0.02 + (time.monotonic() - newest) / 4, 1))
            if (read := self._read()) is None:
                return
            with suppress(TocsinError):
                with self._reading:
                    instants = sorted({key[0] for key in expected})
                    stored = read(partial(_stored, instants=instants)) if self._expected else set()
                for key in [key for key in expected if key in stored]:
                    with self._lock:
                        self._expected.pop(key, None)
                    expected[key][0]()

    def _still_expected(self) -> dict[Key, tuple[Action, float]]:
        with self._lock:
            oldest = time.monotonic() - GIVE_UP_SECONDS
            self._expected = {key: value for key, value in self._expected.items() if value[1] > oldest}
            if not self._expected:
                self._thread = None
            return dict(self._expected)


def _stored(db: Session, instants: Sequence[int]) -> set[tuple[Any, ...]]:
    query = select(audit.c.at, audit.c.action, audit.c.job, audit.c.run_id).where(db.ours(audit))
    return {tuple(row) for piece in chunks(instants) for row in db.rows(query.where(db.among(audit.c.at, piece)))}
