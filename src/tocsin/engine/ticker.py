"""`tick`: the same services as a live instance, stepped by the caller's thread."""

import asyncio
from typing import Self

from tocsin._util.times import micros
from tocsin.engine.instance import EngineInputs, Instance
from tocsin.engine.lease import Lease
from tocsin.model.conversions import run_record
from tocsin.model.records import Run
from tocsin.model.settings import Settings
from tocsin.ops import pruning, queries
from tocsin.ops.idling import would_be_idle
from tocsin.ops.transactions import TransactionRunner

LISTENER_SECONDS = 30
POLL_SECONDS = 0.05
QUICK_HANDLER_SECONDS = 0.002  # waiting for such a one saves a round of queries


def needs_instance(inputs: EngineInputs) -> bool:
    """For a tick after the first. Setups and heartbeats are part of each tick, even one that finds nothing to do."""
    if not inputs.app.setups.is_empty or inputs.events.wants("heartbeat"):
        return True
    instance, manifest = Lease(inputs.app.settings).row, inputs.catalog().manifest
    return not inputs.transactions.store.read(lambda db: would_be_idle(db, instance, manifest))


def prune(transactions: TransactionRunner, settings: Settings) -> None:
    for _ in pruning.prune(transactions, micros(settings.retention)):
        pass


class Ticker:
    """An instance for the length of a `with` block, which does nothing between ticks."""

    def __init__(self, inputs: EngineInputs, loop: asyncio.AbstractEventLoop | None, *, starting: bool) -> None:
        self.failed = False  # a task with `exit_on_failure` has failed
        self._settings = inputs.app.settings
        self._starting = starting
        self._tick_run_ids: dict[int, None] = {}
        self._instance = Instance(inputs, loop, self._note_failure, self._tick_run_ids)

    def __enter__(self) -> Self:
        self._stop_the_clock()
        self._instance.open(starting=self._starting)
        with self._instance.shutdown.on_error():
            while self._starting and self._settings.plan and not self._instance.replanner.stopped.is_set():
                self._instance.replanner.step()
        return self

    def __exit__(self, *error: object) -> None:
        self._instance.shutdown.skips_grace = True
        self._instance.shutdown.run()

    def tick(self) -> None:
        """Plan and run what is due, and what that leads to at once."""
        instance, settings = self._instance, self._settings
        if instance.transactions.store.clock.manual is not None:
            self._stop_the_clock()
            instance.heartbeat.renew()
        instance.rescuer.step(allow_for_outages=False)
        instance.claimer.refresh(force=True)
        changed = instance.dispatcher.wake.event
        while True:
            changed.clear()
            idle = not instance.runner.active  # asked first, so that the recorder then has every outcome
            while instance.recorder.step() == 0:
                pass
            while instance.planner.step() == 0:
                pass
            if settings.work and not self.failed and instance.dispatcher.step() == 0:
                changed.wait(QUICK_HANDLER_SECONDS)
            elif idle and not instance.recorder.unrecorded:
                break
            else:
                changed.wait(POLL_SECONDS)
        instance.events.flush(LISTENER_SECONDS)

    def attempted(self) -> list[Run]:
        """The runs of all ticks so far as they are now, in the order of their first attempts."""
        rows = self._instance.transactions.store.read(lambda db: queries.many_runs(db, [*self._tick_run_ids]))
        return [run_record(row) for row in rows]

    def prune(self) -> None:
        prune(self._instance.transactions, self._settings)

    def next_due(self) -> int | None:
        """The next instant at which a tick would have something to do."""
        transactions = self._instance.transactions
        return transactions.store.read(lambda db: queries.next_due(db, transactions.options.local_schedules.keys()))

    def _note_failure(self, _instance: Instance) -> None:
        self.failed = True

    def _stop_the_clock(self) -> None:
        """Nothing later than now counts as due, or a frequent job would keep a tick going for ever."""
        transactions = self._instance.transactions
        transactions.options.horizon = transactions.store.read(lambda db: db.now())
