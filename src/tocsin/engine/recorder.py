"""Writes outcomes: whatever has gathered, with no timer."""

from collections import deque
from collections.abc import Callable, Sequence

from tocsin._util.log import log
from tocsin.engine.events import EventPublisher
from tocsin.engine.rush import Rush
from tocsin.engine.service import Service
from tocsin.ops import finish
from tocsin.ops.finish import Completion
from tocsin.ops.transactions import TransactionRunner

BATCH = 2000
JOB_BATCH = 250
BULKY_RESULT_SIZE = 10_000
IDLE_SECONDS = 60.0
WAIT_SECONDS = 0.02


def is_bulky(completion: Completion) -> bool:
    """Whether it may start so many runs that storing them takes long."""
    return bool(completion.outcome.pipes) and len(completion.outcome.value or "") > BULKY_RESULT_SIZE


class Recorder(Service):
    def __init__(
        self,
        transactions: TransactionRunner,
        rush: Rush,
        events: EventPublisher,
        on_recorded: Callable[[Sequence[Completion]], None],
        for_maps: "Recorder | None" = None,
    ) -> None:
        super().__init__()
        self._transactions = transactions
        self._rush = rush
        self._events = events
        self._on_recorded = on_recorded
        self._for_maps = for_maps  # stores large maps, so that they delay no other outcome
        self._of_tasks: deque[Completion] = deque()
        self._of_jobs: deque[Completion] = deque()
        self._unrecorded: set[int] = set()  # by `id`, until they are safely written
        self._failing: set[int] = set()  # the `id` of each queue whose last write failed
        self._is_polling = False  # another step will come without a wake

    def submit(self, completion: Completion) -> None:
        if self._for_maps and is_bulky(completion):
            return self._for_maps.submit(completion)
        self._unrecorded.add(id(completion))
        if completion.run.job is None:
            self._of_tasks.append(completion)
        else:
            self._of_jobs.append(completion)
            if self._is_polling and self._rush.is_on:
                return None
        return self.wake()

    @property
    def backlog(self) -> int:
        """The outcomes that claims should not run further ahead of."""
        return len(self._of_tasks)

    @property
    def unrecorded(self) -> int:
        return len(self._unrecorded) + (self._for_maps.unrecorded if self._for_maps else 0)

    def step(self) -> float:
        self._is_polling = False
        try:
            of_tasks = self._write(self._of_tasks, BATCH)
        finally:  # or one outcome that the store keeps refusing would stop every job
            of_jobs = 0 if self._rush.is_on else self._write(self._of_jobs, JOB_BATCH)
        self._is_polling = bool(self._of_jobs)
        return 0 if of_tasks or of_jobs else WAIT_SECONDS if self._is_polling else IDLE_SECONDS

    def _write(self, waiting: deque[Completion], limit: int) -> int:
        # After a failure they go one at a time, so that an outcome which the store refuses holds up no other.
        completions = [
            waiting.popleft() for _ in range(min(len(waiting), 1 if id(waiting) in self._failing else limit))
        ]
        if not completions:
            return 0
        try:
            rejected, postponed = finish.record(
                self._transactions, completions, announce=self._events.wants("run.succeeded")
            )
        except BaseException:
            waiting.extend(completions)
            self._failing.add(id(waiting))
            raise
        self._failing.discard(id(waiting))
        waiting.extend(postponed)
        for run, *_ in rejected:
            log.warning("%s (run %d) is no longer ours, so its outcome was dropped", run.job or run.task, run.id)
        written = set(map(id, completions)).difference(map(id, postponed))
        self._unrecorded -= written
        self._on_recorded([completion for completion in completions if id(completion) in written])
        return len(written)
