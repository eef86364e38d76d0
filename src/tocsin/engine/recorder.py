"""Writes outcomes: whatever has gathered, at once and with no timer (G8)."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence

from tocsin._util.log import log
from tocsin.engine.events import EventPublisher
from tocsin.engine.reports import ReportWriter
from tocsin.engine.service import Service
from tocsin.errors import summary
from tocsin.ops import finish
from tocsin.ops.finish import Completion
from tocsin.ops.refusals import MAX_REFUSALS, takes_writes
from tocsin.ops.transactions import TransactionRunner
from tocsin.rules.outcomes import Outcome
from tocsin.store.failures import is_transient

BATCH = 1000
BULKY_RESULT_SIZE = 10_000
IDLE_SECONDS = 60.0
POSTPONED_SECONDS = 0.02


def is_bulky(completion: Completion) -> bool:
    """Whether it may start so many runs that storing them takes long."""
    return bool(completion.outcome.pipes) and len(completion.outcome.value or "") > BULKY_RESULT_SIZE


class Recorder(Service):
    """`on_recorded` gets the completions that were written, and the ids of the runs among them that were cancelled."""

    def __init__(
        self,
        transactions: TransactionRunner,
        events: EventPublisher,
        reports: ReportWriter,
        on_recorded: Callable[[Sequence[Completion], Collection[int]], None],
        for_bulky: "Recorder | None" = None,
    ) -> None:
        super().__init__()
        self._transactions = transactions
        self._events = events
        self._reports = reports
        self._on_recorded = on_recorded
        self._for_bulky = for_bulky  # stores large maps and logs, so that they delay no other outcome
        self._waiting: deque[Completion] = deque()
        self._unrecorded: set[int] = set()  # by `id`, until they are safely written
        self._refusals: Counter[int] = Counter()  # by `id`, for the completions that were refused: how often in a row

    def submit(self, completion: Completion) -> None:
        if self._for_bulky and (is_bulky(completion) or self._reports.is_bulky(completion.run)):
            self._for_bulky.submit(completion)
        else:
            self._unrecorded.add(id(completion))
            self._waiting.append(completion)
            self.wake()

    @property
    def unrecorded(self) -> int:
        return len(self._unrecorded) + (self._for_bulky.unrecorded if self._for_bulky else 0)

    def step(self) -> float:
        batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), BATCH))]
        passing: list[Exception] = []
        try:
            if self._reports.has_reports:
                self._write_reports(batch)
            written = self._write(batch, passing) if batch else 0
        finally:
            self._waiting.extend(each for each in batch if id(each) in self._unrecorded)
        if passing:
            raise passing[0]  # so that the instance says that it is unwell
        return 0 if written else POSTPONED_SECONDS if self._waiting else IDLE_SECONDS

    def _write_reports(self, batch: Sequence[Completion]) -> None:
        """The outcomes wait for them while the store is away, but not if it refuses only them."""
        for refusals in range(1, MAX_REFUSALS + 1):
            try:
                self._reports.write_last([each.run for each in batch])
                return
            except Exception as error:
                if not takes_writes(self._transactions.store):
                    raise
                if refusals == MAX_REFUSALS:
                    log.warning("the last of a run's log or progress could not be stored: %s", summary(error))

    def _write(self, batch: Sequence[Completion], passing: list[Exception]) -> int:
        """If the store refuses the batch but takes other writes, its halves are tried, down to the outcome at fault.

        One that fails for a passing reason, such as a lack of room, goes on waiting. Its error is added to `passing`.
        """
        try:
            return self._record(batch, batch)
        except Exception as error:
            if not takes_writes(self._transactions.store):
                self._refusals.clear()
                raise
            if half := len(batch) // 2:
                return self._write(batch[:half], passing) + self._write(batch[half:], passing)
            if is_transient(self._transactions.store.location, error):
                passing.append(error)
                return 0
            self._refusals[id(batch[0])] += 1
            if self._refusals[id(batch[0])] < MAX_REFUSALS:
                return 0
            reason = f"its outcome could not be stored: {summary(error)}"
            return self._record(
                batch, [batch[0]._replace(outcome=Outcome("failed", reason=reason, error=reason), output=None)]
            )

    def _record(self, batch: Sequence[Completion], stored_as: Sequence[Completion]) -> int:
        rejected, postponed, cancelled = finish.record(
            self._transactions, stored_as, announce=self._events.wants("run.succeeded")
        )
        for run, *_ in rejected:
            log.warning("%s (run %d) is no longer ours, so its outcome was dropped", run.job or run.task, run.id)
        later = set(map(id, postponed))
        written = (
            [each for each, stored in zip(batch, stored_as, strict=True) if id(stored) not in later] if later else batch
        )
        self._unrecorded.difference_update(map(id, written))
        for each in written if self._refusals else ():
            del self._refusals[id(each)]
        if self._reports.has_reports:
            self._reports.forget([each.run for each in written])
        self._on_recorded(written, cancelled)
        return len(written)
