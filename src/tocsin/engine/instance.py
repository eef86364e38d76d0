"""Wires the roles together, and starts and stops them."""

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import timedelta
from math import inf
from typing import Any, NamedTuple

from tocsin.bus import DEBOUNCE_SECONDS
from tocsin.engine.attempt import Attempt, Surroundings
from tocsin.engine.catalog import Authorize, Catalog
from tocsin.engine.dispatcher import Dispatcher
from tocsin.engine.herald import Courier, Herald
from tocsin.engine.inspector import Inspector
from tocsin.engine.janitor import Janitor
from tocsin.engine.keeper import Keeper
from tocsin.engine.listener import Listener
from tocsin.engine.planner import Planner
from tocsin.engine.recorder import Recorder, is_bulky
from tocsin.engine.role import Role, log
from tocsin.engine.runner import Runner
from tocsin.engine.rush import Rush
from tocsin.engine.watchdog import Watchdog, stop_attempt
from tocsin.errors import TocsinError
from tocsin.ops.core import Core
from tocsin.ops.finish import Report
from tocsin.ops.work import News
from tocsin.rules.outcomes import Outcome
from tocsin.settings import Settings
from tocsin.validation import micros

# After the grace period: how long cancelled work gets to wind down, and the store to take the last outcomes.
THREAD_WIND_DOWN_SECONDS = 1.0
WIND_DOWN_SECONDS = 4.0
LAST_WRITES_SECONDS = 5.0


class Program(NamedTuple):
    """What the engine is given by the scheduler that starts it."""

    app: Any
    core: Core
    settings: Settings
    catalog: Callable[[], Catalog]
    herald: Herald
    authorize: Authorize | None


class Instance:
    def __init__(self, program: Program, loop: asyncio.AbstractEventLoop | None) -> None:
        self.process = os.getpid()
        self.on_failure: Callable[[], None] = lambda: None  # a task with `exit_on_failure` has failed
        self.hurry = False  # when set, stopping skips what is left of the grace period
        self._program = program
        settings, shared = program.settings, program.core
        poll = shared.store.dialect.poll_seconds if shared.store.clock.manual is None else 0.02
        self.courier = Courier(program.herald)
        self.core = core = replace(
            shared, store=shared.store.twin(), terms=replace(shared.terms), publish=self.courier.publish
        )
        rush = Rush()
        self.keeper = Keeper(core, settings, program.catalog)
        self.recorder, self._map_recorder = (
            Recorder(core, rush, lambda: program.herald.wants("run.succeeded")) for _ in range(2)
        )
        self.runner = Runner(loop, program.authorize, self._submit)
        around = Surroundings(program.app, shared.store, settings.sizes, (), settings.lease.total_seconds())
        self.dispatcher = Dispatcher(core, self.keeper, self.runner, self.recorder, rush, around, poll)
        # A dispatcher's polls look out for the planner too.
        self.planner = Planner(core, rush, 4 * poll if settings.work else poll)
        self.janitor = Janitor(core, self.keeper.row.id, micros(settings.retention))
        self.watchdog = Watchdog(self.runner, self.keeper)
        self._listener = Listener((core.bus or core.store).listen, self._hear_from_afar)
        self._roles: list[Role] = []
        self._closing, self._closed = threading.Lock(), False

        self.dispatcher.on_start = self.start_attempts
        self.dispatcher.on_review_due = self.planner.wake
        self.runner.on_authorized = self._announce
        self.runner.on_free_slot = self.keeper.on_renewal = self.dispatcher.wake
        self.keeper.before_renewal = self.watchdog.step
        self.recorder.on_recorded = self._map_recorder.on_recorded = self._recorded

    def open(self, *, starting: bool = True) -> None:
        """Join the roster, and start the roles that every running handler relies on."""
        try:
            self.keeper.enrol(starting=starting)
        except BaseException:
            self.core.store.close()
            raise
        self.courier.start()
        self._start(self.keeper)
        if self._program.settings.work:
            self._start(self.watchdog, Inspector(self.core, self.runner))

    def start(self) -> None:
        """Once open: begin to plan and to claim."""
        self.core.hearers.append(self._hear)
        self._start(self.janitor, self._listener)
        if self._program.settings.plan:
            self._start(self.planner)
        if self._program.settings.work:
            self._start(self.recorder, self._map_recorder, self.dispatcher)

    def problems(self) -> list[str]:
        return [problem for role in self._roles if (problem := role.problem())]

    def stop(self, *, exiting: bool = False) -> None:
        """Claim no more, wait up to each run's grace, cancel what is left and hand it back."""
        began, taking = time.monotonic(), (self.dispatcher, self.planner, self.janitor, self._listener)
        for role in taking:
            role.stop()
        if self._hear in self.core.hearers:
            self.core.hearers.remove(self._hear)
        for role in taking[:3]:
            role.join(began + 1 - time.monotonic())
        if self.runner.active:
            log.info("stopping: waiting for the runs under way (%d) to finish", len(self.runner.active))
        stopped_at: dict[Attempt, float] = {}
        while [attempt for attempt in self.runner.active.copy() if self._waits_for(attempt, began, stopped_at)]:
            time.sleep(0.005)
        if exiting:
            self._abandon()
        elif self.runner.active:
            # A thread cannot be killed. It keeps its run, and so the lease, until it ends or the process does.
            self._flush()
            atexit.register(self._abandon)
            threading.Thread(target=self._close_when_idle, name="tocsin-closing", daemon=True).start()
        else:
            self.close()

    def close(self) -> None:
        """At exit, both the closing thread and the exit hook may come here."""
        with self._closing:
            if not self._closed:
                self._closed = True
                self._close()

    def _close(self) -> None:
        recorded = self._flush()
        for role in self._roles:
            role.stop()
        self.keeper.join(1)
        if recorded:  # if not, the lease runs out and another instance recovers those runs
            leaving = threading.Thread(target=self._leave, name="tocsin-leaving", daemon=True)
            try:
                leaving.start()
                leaving.join(LAST_WRITES_SECONDS)
            except RuntimeError:  # the interpreter is exiting
                self._leave()
        for role in self._roles:
            role.join(0 if role is self._listener else 0.2)
        self.runner.close()
        self.courier.close(LAST_WRITES_SECONDS)
        self.core.store.close()

    def start_attempts(self, attempts: Sequence[Attempt]) -> None:
        if self._program.authorize is None:
            self._announce(attempts)
        self.runner.start(attempts)
        if any(attempt.policy.timeout for attempt in attempts):
            self.watchdog.wake()

    def _announce(self, attempts: Sequence[Attempt]) -> None:
        if self._program.herald.wants("run.started"):
            news = [News("run.started", attempt.run.job, copy(attempt.run)) for attempt in attempts]
            self.courier.publish(news, max(attempt.run.started_at or 0 for attempt in attempts))

    def _start(self, *roles: Role) -> None:
        for role in roles:
            self._roles.append(role)
            role.start()

    def _hear(self, topics: str, again_in: float = 0) -> None:
        if "work" in topics:
            self.dispatcher.wake(again_in)
        if "plan" in topics:
            self.planner.wake(again_in)

    def _hear_from_afar(self, topics: str) -> None:
        # On SQLite any change is a hint, and a claim that finds nothing would still take the write lock.
        if "work" in topics and not self.core.store.dialect.one_writer:
            self.dispatcher.expect_work()
        self._hear(topics, again_in=2 * DEBOUNCE_SECONDS)

    def _submit(self, report: Report) -> None:
        """A large map is stored on a thread of its own, or every other outcome would wait behind it."""
        aside = is_bulky(report) and self._map_recorder in self._roles
        (self._map_recorder if aside else self.recorder).submit(report)

    def _recorded(self, reports: Sequence[Report]) -> None:
        self.dispatcher.wake()
        if any(report.policy.exit_on_failure and report.outcome.kind in ("errored", "failed") for report in reports):
            self.on_failure()

    def _waits_for(self, attempt: Attempt, began: float, stopped_at: dict[Attempt, float]) -> bool:
        grace = self._program.settings.grace if attempt.policy.grace is None else attempt.policy.grace
        now = time.monotonic()
        if attempt not in stopped_at:
            if now < began + grace.total_seconds() and not self.hurry:
                return True
            stop_attempt(attempt, "shutdown")
            stopped_at[attempt] = now
        usual = WIND_DOWN_SECONDS if attempt.coroutine else THREAD_WIND_DOWN_SECONDS
        return now < stopped_at[attempt] + getattr(attempt.entry.task._function, "_tocsin_wind_down", usual)

    def _flush(self) -> bool:
        """Wait until the outcomes are written, for as long as the store keeps taking them."""
        if self.recorder not in self._roles and self.recorder.unrecorded:
            self._start(self.recorder)
        fewest = deadline = inf
        while (left := self.recorder.unrecorded + self._map_recorder.unrecorded) and time.monotonic() < deadline:
            if left < fewest:
                fewest, deadline = left, time.monotonic() + LAST_WRITES_SECONDS
            time.sleep(0.002)
        return not left

    def _leave(self) -> None:
        try:
            self.keeper.leave()
        except TocsinError as error:
            log.warning("could not sign off, so the lease will run out by itself: %s", error)

    def _close_when_idle(self) -> None:
        while self.runner.active:
            time.sleep(0.02)
        with suppress(Exception):
            self.close()
        atexit.unregister(self._abandon)

    def _abandon(self) -> None:
        """The process is exiting, and its busy threads with it. The delay lets it be gone before their runs resume."""
        if os.getpid() == self.process:
            for attempt in self.runner.active.copy():
                outcome = Outcome("interrupted", delay=timedelta(seconds=1))
                self.recorder.submit(Report(attempt.run, attempt.policy, outcome, time.monotonic()))
            self.close()
