"""One attempt of a run, and what its handler can do through `current()`."""

import asyncio
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tocsin._util.schemas import STARS
from tocsin._util.secrets import Secrets, masked, passwords_in, texts_starred
from tocsin._util.sizes import Sizes
from tocsin._util.times import to_micros
from tocsin.engine.catalog import Entry
from tocsin.engine.log_records import capture_records
from tocsin.engine.reports import Report, ReportWriter
from tocsin.engine.step_store import StepStore, StepWriter
from tocsin.engine.steps import StepRunner
from tocsin.errors import ClaimLost, StoreError, TocsinError, summary
from tocsin.handlers.app import App, Wrap
from tocsin.handlers.signals import Fail
from tocsin.model.policy import Policy
from tocsin.model.rows import RunRow, loads
from tocsin.ops import finish
from tocsin.store.database import Store
from tocsin.store.handler_transaction import follow_savepoints, open_transaction
from tocsin.store.session import Session

if TYPE_CHECKING:
    from sqlalchemy import Connection

StopReason = Literal["timeout", "cancel", "shutdown", "lease"]
_beginning_steps = threading.Lock()


class AttemptEnvironment(NamedTuple):
    """What the attempts of one instance share."""

    app: App | None
    store: Store
    sizes: Sizes
    wraps: tuple[Wrap, ...]
    lease: float
    reports: ReportWriter | None = None  # a child process leaves them to its parent
    step_writer: StepWriter | None = None  # likewise


class Attempt:
    """One call of a handler, from its claim to its outcome. It stands behind the handler's `current()`."""

    stop_reason: StopReason | None = None
    noticed = False  # the handler knows that it was asked to stop, so its return may not mean that it finished
    coroutine: "asyncio.Task[Any] | None" = None
    output: tuple[str, int | None] | None = None
    has_ended = False  # its outcome may be in the store before its slot is free
    has_lost_claim = False  # the store has said so; a handler may raise `ClaimLost` for other reasons
    was_found_slow = False
    thread: int | None = None  # of a handler that is no coroutine
    step_runner: StepRunner | None = None
    supplied: Sequence[object] = ()  # by providers, among other values
    _in_transaction = False
    _secrets: Secrets | None = None
    _report: Report | None = None

    def __init__(self, run: RunRow, entry: Entry, policy: Policy, env: AttemptEnvironment) -> None:
        self.run = run
        self.entry = entry
        self.policy = policy
        self.env = env
        self.app = env.app
        self.began = time.monotonic()
        self.keeps_logs = bool(policy.logs)
        if self.keeps_logs:
            capture_records()

    @property
    def lease(self) -> float:
        return self.policy.lease.total_seconds() if self.policy.lease else self.env.lease

    def stop(self, reason: StopReason) -> bool:
        """Ask the handler to stop, from any thread. False if it has been asked already, or has ended."""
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

    @property
    def secrets(self) -> Secrets:
        """What is starred in its log, its progress and a command's output."""
        if self._secrets is None:
            args, schema = loads(self.run.args, {}), self.entry.handler.arguments.schema
            shown = STARS if self.policy.keep_args == "never" else masked(args, loads(schema, {}))
            urls = passwords_in(self.app.settings.bus if self.app else None)
            self._secrets = Secrets([*texts_starred(args, shown), *self.env.store.location.secrets, *urls])
        return self._secrets

    def set_progress(self, done: float, total: float | None, note: str | None) -> None:
        if report := self._report or self._begin_report():
            report.progress = done, total, note

    def write_log(self, text: str, is_output: bool) -> None:
        """A command's output has been starred already, since a secret may lie across two reads."""
        if report := self._report or self._begin_report():
            report.log.write(text if is_output else self.secrets.star(text), is_private=not is_output)

    def _begin_report(self) -> Report | None:
        if self.env.reports is not None and not self.has_ended:
            self._report = self.env.reports.add(Report(self.run, self.policy.logs, self.secrets))
        return self._report

    @property
    def needs_child(self) -> bool:
        """No other process could see the database of a framework's test."""
        return bool(self.policy.process) and not (self.app and self.app.framework and self.app.framework.is_testing)

    def _refuse_in_atomic(self, what: str) -> None:
        if self.app and self.app.framework and self.app.framework.is_in_transaction:
            raise Fail(
                f"{what} cannot be used inside atomic(), as it would be stored even if that is rolled back: "
                "move it out of the block"
            )

    def save(self, checkpoint: object) -> None:
        self._refuse_in_atomic("current().save")
        self.entry.handler.check_checkpoint(checkpoint)
        text = None if checkpoint is None else self.env.sizes.json(checkpoint, "the checkpoint")
        if not self._in_transaction:
            self.store_checkpoint(text)
        self.run.checkpoint = text

    def store_checkpoint(self, text: str | None) -> None:
        try:
            self.env.store.write(lambda db: finish.save(db, self.run, text), atomic=False)
        except ClaimLost:
            self.has_lost_claim = True
            raise

    def steps(self) -> StepRunner:
        if self.step_runner is None:
            with _beginning_steps:
                self.step_runner = self.step_runner or StepRunner(self)
        return self.step_runner

    @property
    def must_load_steps(self) -> bool:
        """Loading also refuses a store that release 1.0 may share."""
        writer = self.env.step_writer
        return bool(self.run.steps) or writer is None or not writer.transactions.options.is_migration_finished

    def use_step_store(self, method: str, *arguments: object) -> Any:
        assert self.env.step_writer is not None
        store = StepStore(self.run, self.env.step_writer.transactions, lambda: self.stop_reason is not None)
        return getattr(store, method)(*arguments)

    def now(self) -> int:
        """The store's time, counted on from the claim so that it needs no I/O."""
        if (clock := self.env.store.clock).manual is not None:
            return to_micros(clock.manual.now())
        return (self.run.claimed_at or 0) + clock.since(self.began)

    def refuse_in_transaction(self, what: str) -> None:
        """It stores through another connection, so it would not roll back, and on SQLite it would wait for ever."""
        self._refuse_in_atomic(what)
        if open_transaction() is not None:
            raise Fail(f"{what} cannot be called inside a transaction: end that first, or use a transactional step")

    def engine_options(self) -> bytes:
        """For a child process: how the store's engine connects."""
        location = self.env.store.location
        try:
            return pickle.dumps(location.engine_options())
        except Exception as error:  # an SSLContext, for one, cannot be passed on
            why = location.scrub(summary(error))
            raise StoreError(f"a child process cannot connect as the store's engine does: {why}") from None

    @contextmanager
    def transaction(self, also: Callable[[Session], object] | None = None) -> Iterator["Connection"]:
        """`also` is written just before the commit."""

        def last(db: Session) -> None:
            finish.save(db, self.run, self.run.checkpoint)
            if also is not None:
                also(db)

        if self._in_transaction:
            raise TocsinError("current().transaction() is already open; use conn.begin_nested() inside it")
        self._refuse_in_atomic("current().transaction()")
        checkpoint, self._in_transaction = self.run.checkpoint, True
        try:
            with self.env.store.handler_transaction(self.lease / 3, last, self.look_for_stop) as conn:
                follow_savepoints(conn, self._remember_checkpoint)
                yield conn
        except BaseException as error:
            self.run.checkpoint = checkpoint
            if isinstance(error, ClaimLost):
                # A child's transaction may have reached another store. This raises if the claim is really lost.
                self.store_checkpoint(checkpoint)
                raise TocsinError("current().transaction() reached a database that does not hold this run") from error
            raise
        finally:
            self._in_transaction = False

    def _remember_checkpoint(self) -> Callable[[], None]:
        return partial(setattr, self.run, "checkpoint", self.run.checkpoint)
