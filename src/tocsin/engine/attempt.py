"""One attempt of a run, and what its handler can do through `current()`."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, event

from tocsin.engine.catalog import Entry, Wrap
from tocsin.errors import TocsinError
from tocsin.ops import finish
from tocsin.policy import Policy
from tocsin.rows import RunRow
from tocsin.sizes import Sizes
from tocsin.store.database import Store
from tocsin.store.joining import is_in_transaction

StopReason = Literal["timeout", "cancel", "shutdown", "lease"]


class Surroundings(NamedTuple):
    """What the attempts of one instance share."""

    app: Any
    store: Store
    sizes: Sizes
    wraps: tuple[Wrap, ...]
    lease: float


class Attempt:
    stop_reason: StopReason | None = None
    noticed = False  # the handler knows that it was asked to stop, so its return may not mean that it finished
    coroutine: "asyncio.Task[Any] | None" = None
    output: tuple[str, int | None] | None = None
    has_ended = False  # its outcome may be in the store before its slot is free
    _in_transaction = False

    def __init__(self, run: RunRow, entry: Entry, policy: Policy, around: Surroundings) -> None:
        self.run = run
        self.entry = entry
        self.policy = policy
        self.around = around
        self.app = around.app
        self.began = time.monotonic()

    @property
    def lease(self) -> float:
        return self.policy.lease.total_seconds() if self.policy.lease else self.around.lease

    def stop(self, reason: StopReason) -> bool:
        """From any thread. The first reason stands."""
        if self.stop_reason is not None or self.has_ended:
            return False
        self.stop_reason = reason
        if (coroutine := self.coroutine) is not None:
            with suppress(RuntimeError):  # its loop has closed
                coroutine.get_loop().call_soon_threadsafe(self._cancel, coroutine)
        return True

    def _cancel(self, coroutine: "asyncio.Task[Any]") -> None:
        if self.coroutine is not None:
            self.noticed = True
            coroutine.cancel()

    def look_for_stop(self) -> bool:
        self.noticed = self.stop_reason is not None
        return self.noticed

    def report(self, output: str, exit_code: int | None) -> None:
        self.output = output, exit_code

    def save(self, checkpoint: object) -> None:
        text = None if checkpoint is None else self.around.sizes.json(checkpoint, "the checkpoint")
        if not self._in_transaction:
            self.store_checkpoint(text)
        self.run.checkpoint = text

    def store_checkpoint(self, text: str | None) -> None:
        self.around.store.write(lambda db: finish.save(db, self.run, text), atomic=False)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        if self._in_transaction:
            raise TocsinError("current().transaction() is already open; use conn.begin_nested() inside it")
        limit, checkpoint = self.lease / 3, self.run.checkpoint
        self._in_transaction = True
        try:
            with self.around.store.transaction(limit) as db:
                with _time_limit(db.conn, self.around.store, limit):
                    yield db.conn
                finish.save(db, self.run, self.run.checkpoint)
        except BaseException:
            self.run.checkpoint = checkpoint
            raise
        finally:
            self._in_transaction = False


@contextmanager
def _time_limit(conn: Connection, store: Store, limit: float) -> Iterator[None]:
    """Keeps the handler from ending the transaction itself, and from holding its locks for longer than `limit`."""
    raw, began, once = conn.connection.dbapi_connection, time.monotonic(), threading.Lock()

    def abort() -> None:
        with once:
            if not timer.finished.is_set():
                store.dialect.abort(raw)

    def refuse(_: Connection) -> None:
        raise TocsinError("current().transaction() commits when its block ends; do not commit inside it")

    def refuse_if_ended(*_: object) -> None:
        # Our connections are in autocommit, so a statement after the end would take effect unfenced.
        if outermost is None or not outermost.is_active or not is_in_transaction(raw):
            raise TocsinError(
                "current().transaction() was ended inside its block, so it takes no more statements and its checkpoint "
                "was not saved: do not roll back or commit there, as statements such as CREATE TABLE do on MySQL"
            )

    too_long = TocsinError(f"the transaction took over a third of the lease ({limit:g} s), so it was rolled back")
    outermost = conn.get_transaction()
    timer = threading.Timer(limit, abort)
    timer.daemon = True
    timer.start()
    event.listen(conn, "commit", refuse)
    event.listen(conn, "before_cursor_execute", refuse_if_ended)
    try:
        yield
    except Exception as error:
        if time.monotonic() - began >= limit:
            raise too_long from error
        raise
    finally:
        with once:
            timer.cancel()
        event.remove(conn, "commit", refuse)
        event.remove(conn, "before_cursor_execute", refuse_if_ended)
    if time.monotonic() - began >= limit:
        raise too_long
    refuse_if_ended()
