"""The way from an attempt's steps to the store. Steps that end at about the same time share one commit."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from tocsin._util.threads import ThreadPool
from tocsin.errors import ClaimLost, StoreError
from tocsin.model.rows import RunRow
from tocsin.model.steps import ChildCall, StepRow
from tocsin.ops import children, messages, steps
from tocsin.ops.refusals import MAX_REFUSALS, takes_writes
from tocsin.ops.transactions import TransactionRunner
from tocsin.ops.upgrading import require_finished
from tocsin.store.failures import is_transient
from tocsin.store.lent import LentStore

T = TypeVar("T")
BATCH = 500
RETRY_SECONDS = 0.2


class StepWriter:
    """One for each instance. It writes whatever has gathered, with no timer, and has a thread only while in use."""

    def __init__(self, transactions: TransactionRunner) -> None:
        self.transactions = transactions
        self._threads = ThreadPool("tocsin-steps")
        self._lock = threading.Lock()
        self._waiting: list[tuple[RunRow, StepRow, Future[bool]]] = []
        self._is_writing = False

    def submit(self, run: RunRow, step: StepRow) -> "Future[bool]":
        """False if the batch failed or left this step out. Then `StepStore.put` finds out why, holding up no other."""
        stored: Future[bool] = Future()
        stored.set_running_or_notify_cancel()  # a step that has ended is stored even if its caller is cancelled
        if isinstance(self.transactions.store, LentStore):  # its one connection is the handler's for now
            stored.set_result(False)
            return stored
        with self._lock:
            try:
                if not self._is_writing:
                    self._threads.submit([self._write_all])
            except RuntimeError:  # the system has no more threads
                stored.set_result(False)
            else:
                self._is_writing = True
                self._waiting.append((run, step, stored))
        return stored

    def close(self) -> None:
        self._threads.close()

    def _write_all(self) -> None:
        while True:
            with self._lock:
                batch, self._waiting = self._waiting[:BATCH], self._waiting[BATCH:]
                if not batch:
                    self._is_writing = False
                    return
            try:
                results = self.transactions.store.write(partial(steps.store_many, writes=[each[:2] for each in batch]))
            except Exception:
                results = [False] * len(batch)
            for (*_, stored), result in zip(batch, results, strict=True):
                stored.set_result(result)


class StepStore:
    """For one claim. Each call can be repeated, and is, for as long as the store is away and the attempt goes on."""

    def __init__(self, run: RunRow, transactions: TransactionRunner, is_stopped: Callable[[], bool]) -> None:
        self._run = run
        self._transactions = transactions
        self._store = transactions.store
        self._is_stopped = is_stopped

    def load(self) -> list[StepRow]:
        if not self._transactions.options.is_migration_finished:
            self._persist(partial(self._transactions.run, partial(require_finished, feature="steps and waits")))
        return self._persist(partial(self._store.read, partial(steps.to_replay, run=self._run)))

    def put(self, step: StepRow) -> None:
        if self._persist(partial(self._store.write, partial(steps.store, run=self._run, step=step))):
            raise ClaimLost(f"run {self._run.id} was cancelled")

    def get(self, position: int) -> StepRow | None:
        return self._persist(partial(self._store.write, partial(steps.as_stored, run=self._run, position=position)))

    def receive(self, step: StepRow, now: int) -> StepRow:
        return self._persist(partial(self._store.write, partial(messages.receive, run=self._run, wanted=step, now=now)))

    def gather(self, step: StepRow, calls: Sequence[ChildCall], raises: bool) -> StepRow:
        use_case = partial(children.gather, parent=self._run, wanted=step, calls=calls, raises=raises)
        return self._persist(partial(self._transactions.run, use_case))

    def _persist(self, call: Callable[[], T]) -> T:
        refusals = 0
        while True:
            try:
                return call()
            except StoreError as error:
                is_refused = not is_transient(self._store.location, error) and takes_writes(self._store)
                refusals = refusals + 1 if is_refused else 0
                if refusals >= MAX_REFUSALS or self._is_stopped():
                    raise
            time.sleep(RETRY_SECONDS)
