"""Builds an instance's services, and starts them."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from tocsin._util.times import micros
from tocsin.bus import DEBOUNCE_SECONDS
from tocsin.engine.attempt import AttemptEnvironment
from tocsin.engine.burst import Burst
from tocsin.engine.cancellation import CancellationPoller
from tocsin.engine.catalog import Authorize, Catalog
from tocsin.engine.claimer import Claimer
from tocsin.engine.dispatcher import Dispatcher
from tocsin.engine.event_thread import EventThread
from tocsin.engine.events import EventPublisher
from tocsin.engine.heartbeat import Heartbeat
from tocsin.engine.lease import Lease
from tocsin.engine.listener import Listener
from tocsin.engine.log_records import add_run_facts
from tocsin.engine.monitor import Monitor
from tocsin.engine.pacing import Pacing
from tocsin.engine.planner import Planner
from tocsin.engine.pruner import Pruner
from tocsin.engine.recorder import Recorder
from tocsin.engine.replanner import Replanner
from tocsin.engine.reports import ReportWriter
from tocsin.engine.rescuer import Rescuer
from tocsin.engine.runner import Runner
from tocsin.engine.self_check import SelfCheck
from tocsin.engine.service import Service, Wakeup
from tocsin.engine.shutdown import Shutdown
from tocsin.engine.step_store import StepWriter
from tocsin.engine.vacuum import Vacuum
from tocsin.engine.watchdog import Watchdog
from tocsin.handlers.app import App
from tocsin.model.alerting import is_chosen
from tocsin.model.findings import Finding
from tocsin.ops.finish import Completion
from tocsin.ops.health import OwnReport
from tocsin.ops.transactions import TransactionRunner


class EngineInputs(NamedTuple):
    """What the engine is given by the scheduler that starts it."""

    app: App
    transactions: TransactionRunner
    catalog: Callable[[], Catalog]
    events: EventPublisher
    authorize: Authorize | None
    findings: Callable[[], Sequence[Finding]]  # about what it declares


class Instance:
    """One started scheduler. `on_failure` hears of a failed task with `exit_on_failure`.

    With `tick_run_ids`, it is for `tick()`: the caller steps the services, and the ids of the runs gather there.
    """

    def __init__(
        self,
        inputs: EngineInputs,
        loop: asyncio.AbstractEventLoop | None,
        on_failure: Callable[["Instance"], None],
        tick_run_ids: dict[int, None] | None = None,
    ) -> None:
        self.process = os.getpid()
        self._settings = settings = inputs.app.settings
        self._on_failure = on_failure
        self._setups = inputs.app.setups
        self._pacing = pacing = Pacing.of(shared_store := inputs.transactions.store, is_live=tick_run_ids is None)
        self.events = EventThread(inputs.events)
        self.transactions = transactions = inputs.transactions.with_own_pool(self.events.publish)
        lease, burst, wake_dispatcher, wake_watchdog = Lease(settings), Burst(), Wakeup(), Wakeup()
        reports = ReportWriter(transactions.store, self._start)
        add_run_facts()
        self._step_writer = steps = StepWriter(inputs.transactions)
        env = AttemptEnvironment(
            inputs.app, shared_store, settings.sizes, (), settings.lease.total_seconds(), reports, steps
        )

        self._bulky_recorder = Recorder(transactions, inputs.events, reports, self._after_recording)
        for_bulky = self._bulky_recorder if pacing.is_live else None
        self.recorder = Recorder(transactions, inputs.events, reports, self._after_recording, for_bulky)
        self.runner = Runner(
            loop,
            inputs.app.setups.own_loop,
            inputs.authorize,
            self.recorder,
            self.events,
            wake_dispatcher,
            wake_watchdog,
            tick_run_ids,
        )
        self._watchdog = Watchdog(self.runner, lease, wake_watchdog)
        self._services: list[Service] = []  # those that were started
        self._check = SelfCheck(transactions.store, self._services, self.runner, settings, inputs.findings)
        self.heartbeat = Heartbeat(
            transactions, lease, inputs.catalog, self._watchdog, wake_dispatcher, self._check.findings
        )
        self._monitor = Monitor(transactions)
        # It can poll less often beside a dispatcher, whose polls also notice jobs that are due for review.
        self.planner = Planner(transactions, burst, pacing.poll * (4 if settings.work else 1))
        self.claimer = Claimer(transactions, self.heartbeat, self.runner, settings.queues)
        self.dispatcher = Dispatcher(
            self.claimer, self.heartbeat, self.runner, self.recorder, self.planner, burst, env, pacing, wake_dispatcher
        )
        self.rescuer = Rescuer(transactions, lease.row.id)
        self._pruner = Pruner(transactions, micros(settings.retention))
        self.replanner = Replanner(transactions)
        self._vacuum = Vacuum(transactions)
        self._listener = Listener(transactions.bus or transactions.store, self._on_remote_hint)
        intake = (self.dispatcher, self.planner, self.rescuer, self._pruner, self._listener, self._monitor)
        self.shutdown = Shutdown(
            settings.grace,
            self._services,
            intake,
            self.runner,
            self.recorder,
            self.heartbeat,
            self.events,
            transactions,
            self._on_hint,
            self._stop_working,
        )

    def open(self, *, starting: bool = True) -> None:
        """Enter the setups, register in the store, and start the services that every running handler relies on."""
        with ExitStack() as undo:
            undo.callback(self.transactions.store.close)
            if self._settings.work:
                self._setups.enter(self.runner.event_loop)
                undo.callback(self._stop_working)
            self.heartbeat.register(starting=starting)
            undo.pop_all()
        with self.shutdown.on_error():
            self.events.start()
            self._start(self.heartbeat)
            if starting and self._settings.plan:
                self.replanner.step()
            if self._settings.work:
                self._start(self._watchdog, CancellationPoller(self.transactions, self.runner))

    def start(self) -> None:
        """Once open: begin to plan and to claim."""
        self.transactions.wake_callbacks.append(self._on_hint)
        self._start(self.rescuer, self._pruner, self._listener)
        if is_chosen("health.degraded", self._settings.notify_on):
            self._start(self._monitor)
        if self._settings.plan or self._settings.work:
            self._start(self.planner)
        if self._settings.plan and not self.replanner.stopped.is_set():
            self._start(self.replanner)
        if self._settings.work:
            self._start(self.recorder, self._bulky_recorder, self.dispatcher, self._vacuum)

    def report(self) -> OwnReport:
        return OwnReport(self.heartbeat.lease.row.id, self._check.findings())

    def _stop_working(self) -> None:
        self._step_writer.close()
        if self._settings.work:
            self._setups.leave(cancel=self._pacing.is_live)

    def _start(self, *services: Service) -> None:
        for service in services:
            self._services.append(service)
            service.start()

    def _on_hint(self, topics: str, again_in: float = 0) -> None:
        if "work" in topics:
            self.dispatcher.wake(again_in)
        if "plan" in topics:
            self.planner.wake(again_in)

    def _on_remote_hint(self, topics: str) -> None:
        # On SQLite any change is a hint, and a claim that finds nothing would still take the write lock.
        if "work" in topics and not self.transactions.store.has_one_writer:
            self.dispatcher.timer.hint()
        self._on_hint(topics, again_in=2 * DEBOUNCE_SECONDS)

    def _after_recording(self, completions: Sequence[Completion], cancelled: Collection[int]) -> None:
        self.claimer.note_recorded(completions)
        self._vacuum.note_runs(len(completions))
        if self._pacing.is_live:
            self.dispatcher.wake()
        if any(each.run.job for each in completions):
            self.planner.wake()
        failed = (each for each in completions if each.outcome.kind in ("errored", "failed"))
        if any(each.policy.exit_on_failure and each.run.id not in cancelled for each in failed):
            self._on_failure(self)
