"""Claims due runs for the free slots, and hands them to the runner."""

import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from tocsin.engine.attempt import Attempt, AttemptEnvironment
from tocsin.engine.claimer import Claimer
from tocsin.engine.heartbeat import Heartbeat
from tocsin.engine.pacing import Pacing
from tocsin.engine.planner import Planner
from tocsin.engine.poll_timer import BUSY_POLL_SECONDS, NextPoll, PollTimer
from tocsin.engine.recorder import Recorder
from tocsin.engine.runner import Runner
from tocsin.engine.rush import Rush
from tocsin.engine.service import Service, Wakeup
from tocsin.errors import BadInput, StoreError
from tocsin.model.policy import load_policy
from tocsin.model.rows import RunRow
from tocsin.ops.finish import Completion
from tocsin.rules.outcomes import Outcome

MAX_CLAIM = 2000
# After a claim that left nothing behind, its handlers get the GIL before the next poll does.
HEAD_START_SECONDS = 0.001


class Dispatcher(Service):
    def __init__(
        self,
        claimer: Claimer,
        heartbeat: Heartbeat,
        runner: Runner,
        recorder: Recorder,
        planner: Planner,
        rush: Rush,
        env: AttemptEnvironment,
        pacing: Pacing,
        wakeup: Wakeup,
    ) -> None:
        super().__init__(wakeup)
        self.timer = PollTimer(pacing)
        self._claimer = claimer
        self._heartbeat = heartbeat
        self._lease = heartbeat.lease
        self._runner = runner
        self._recorder = recorder
        self._planner = planner
        self._rush = rush
        self._env = env
        self._pacing = pacing

    def step(self) -> float:
        if not self.timer.is_busy:
            self._give_back(self._claimer.unconfirmed.find_committed())
        slots = self._lease.row.slots
        room = min(slots - len(self._runner.active), MAX_CLAIM)
        if room <= 0 or self._recorder.backlog > 2 * slots + 100 or self._lease.time_left(self._env.lease) <= 0:
            return self._pacing.poll
        if self.timer.may_skip_poll():
            return self._claim(room, expected=False)
        wait, ahead_to = NextPoll(0) if self.timer.is_busy else self._poll()
        return wait or self._claim(room, ahead_to, expected=ahead_to is None)

    def _poll(self) -> NextPoll:
        peek = self._claimer.peek()
        if peek.has_review and not peek.has_timed:
            self._planner.wake()
        if not (peek.has_timed or peek.has_work):
            self._rush.end()
        return self.timer.after_poll(peek, may_claim_ahead=not self._claimer.who.limited)

    def _claim(self, room: int, ahead_to: int | None = None, *, expected: bool) -> float:
        """Returns the seconds until the next step. `expected` says that a poll has seen runs to take."""
        lapses, timer_at, full = self._lease.lapses, self.timer.timer_at, False
        if ahead_to is not None or time.monotonic() >= timer_at:
            self.timer.timer_at = inf
        if self._rush.is_on:
            self._rush.extend(1)
        try:
            runs = self._claimer.claim(room, timer_at, ahead_to)
            full = runs is None or len(runs) >= room
        finally:
            if not full:
                self.timer.end_busy()
        if runs is None:
            return self.timer.after_claim(in_vain=False)
        if full and runs[-1].kind == "scheduled" and self._pacing.is_live:
            self._rush.extend(started=len(runs))
        else:
            self._rush.end()
        self._start(runs, lapses)
        pause = self.timer.after_claim(in_vain=expected and not runs)
        return HEAD_START_SECONDS if runs and not full and self._pacing.is_live else pause

    def _start(self, runs: Sequence[RunRow], lapses: int) -> None:
        """`lapses` is the lease's count before the claim: after another, these runs may have been recovered."""
        catalog = self._claimer.catalog
        attempts, env = [], self._env._replace(wraps=catalog.wraps)
        for run in runs:
            entry = catalog.entries[run.task]
            try:
                attempts.append(Attempt(run, entry, load_policy(entry.policy, run.policy), env))
            except BadInput as error:
                outcome = Outcome("failed", reason=str(error), error=str(error))
                self._recorder.submit(Completion(run, load_policy(entry.policy), outcome, time.monotonic()))
        if not attempts:
            return
        lease = min(attempt.lease for attempt in attempts)
        with suppress(StoreError):
            self._heartbeat.shorten_to(lease)
        if self.stopped.is_set() or self._lease.time_left(lease) <= 0 or self._lease.lapses != lapses:
            self._give_back([attempt.run for attempt in attempts])
            self.stopped.wait(BUSY_POLL_SECONDS)
        else:
            self._runner.start(attempts)

    def _give_back(self, runs: Sequence[RunRow]) -> None:
        for run in runs:
            self._recorder.submit(Completion(run, load_policy("{}"), Outcome("unstarted"), time.monotonic()))
