"""What attempts report while they run, their progress and their logs, on its way to the store."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from tocsin._util.secrets import Secrets
from tocsin._util.sizes import one_line
from tocsin.engine.log_buffer import DEFAULT_SIZE, LogBuffer
from tocsin.engine.service import Service
from tocsin.model.records import Progress
from tocsin.model.rows import RunRow
from tocsin.ops import logs
from tocsin.store.database import Store

PAUSE_SECONDS = 0.5
BACKLOG_SECONDS = 0.02
IDLE_SECONDS = 60.0
TRANSACTION_BYTES = 2**20

ProgressValues = tuple[int | float, int | float | None, str | None]


class Report:
    """One attempt's. The handler only changes it in memory, so the store can neither delay nor fail the handler."""

    def __init__(self, run: RunRow, log_size: bool | int, secrets: Secrets) -> None:
        self.run = run
        self.progress: ProgressValues | None = None
        self.log = LogBuffer(DEFAULT_SIZE if isinstance(log_size, bool) else log_size)
        self.storing = threading.Lock()
        self._secrets = secrets
        self._place = logs.LogPlace()
        self._stored_progress: ProgressValues | None = None
        self._sent_progress: ProgressValues | None = None

    @property
    def has_news(self) -> bool:
        return self.progress != self._stored_progress or self.log.unstored > 0

    def next_update(self) -> logs.Update:
        self._sent_progress, progress = self.progress, None
        if self._sent_progress is not None and self._sent_progress != self._stored_progress:
            done, total, note = self._sent_progress
            progress = Progress(done, total, note and one_line(self._secrets.star(note)))
        return logs.Update(self.run, progress, self.log.next_part(), self._place)

    def confirm(self, update: logs.Update) -> None:
        self._stored_progress = self._sent_progress
        if update.progress is not None:
            self.run.note(progress=vars(update.progress))  # for the event of its success
        if update.log is not None:
            self.log.stored_to = update.log.end


class ReportWriter(Service):
    """Stores the reports twice a second. Its thread starts with the first of them, by `start_service`."""

    def __init__(self, store: Store, start_service: Callable[[Service], None]) -> None:
        super().__init__()
        self._store = store
        self._start_service: Callable[[Service], None] | None = start_service
        self._reports: dict[tuple[int, int | None], Report] = {}  # by run and claim
        self._process = os.getpid()
        self._lock = threading.Lock()

    def add(self, report: Report) -> Report:
        """Returns the one that the attempt has, as two of its threads may begin one at once."""
        if self._process != os.getpid():
            return report
        with self._lock:
            if not self._reports:
                self.wake()
            report = self._reports.setdefault((report.run.id, report.run.token), report)
            if self._start_service is not None:
                with suppress(RuntimeError):  # the system has no more threads, so it is stored with the outcome
                    self._start_service(self)
                    self._start_service = None
        return report

    def step(self) -> float:
        self._write([*self._reports.copy().values()], wait=False)
        with self._lock:
            if any(report.log.unstored > TRANSACTION_BYTES for report in self._reports.values()):
                return BACKLOG_SECONDS
            return PAUSE_SECONDS if self._reports else IDLE_SECONDS

    def is_bulky(self, run: RunRow) -> bool:
        report = self._reports.get((run.id, run.token)) if self._reports else None
        return report is not None and report.log.unstored > TRANSACTION_BYTES

    def write_last(self, runs: Sequence[RunRow]) -> None:
        """Before their outcomes, which end their claims."""
        reports = [report for run in runs if (report := self._reports.get((run.id, run.token)))]
        while self._write(reports, wait=True):
            pass

    def forget(self, runs: Sequence[RunRow]) -> None:
        with self._lock:
            for run in runs:
                self._reports.pop((run.id, run.token), None)

    @property
    def has_reports(self) -> bool:
        return bool(self._reports)

    def _write(self, reports: Sequence[Report], *, wait: bool) -> int:
        """One update of each that has news, in transactions short enough to hold nobody up. Returns how many."""
        waiting, written = [report for report in reports if report.has_news], 0
        while waiting:
            with ExitStack() as locks:
                updates: dict[Report, logs.Update] = {}
                size = 0
                while waiting and size < TRANSACTION_BYTES:
                    if (report := waiting.pop()).storing.acquire(blocking=wait):
                        locks.callback(report.storing.release)
                        size += report.log.unstored
                        updates[report] = report.next_update()
                stored, lost = self._store.write(partial(logs.store, updates=[*updates.values()]))
                for report, update in updates.items():
                    if update in stored:
                        report.confirm(update)
            self.forget(lost)
            written += len(stored)
        return written
