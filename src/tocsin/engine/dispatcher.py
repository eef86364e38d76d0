"""Claims due runs for the free slots, and hands them to the runner."""

import time
from collections.abc import Sequence
from contextlib import suppress

from tocsin.engine.attempt import Attempt, AttemptEnvironment
from tocsin.engine.burst import Burst
from tocsin.engine.claimer import Claimer
from tocsin.engine.heartbeat import Heartbeat
from tocsin.engine.pacing import Pacing
from tocsin.engine.planner import Planner
from tocsin.engine.poll_timer import BUSY_POLL_SECONDS, PollTimer
from tocsin.engine.recorder import Recorder
from tocsin.engine.runner import Runner
from tocsin.engine.service import Service, Wakeup
from tocsin.engine.sharing import Share
from tocsin.errors import BadInput, StoreError
from tocsin.model.policy import load_policy
from tocsin.model.rows import RunRow
from tocsin.ops.finish import Completion
from tocsin.rules.outcomes import Outcome

MAX_CLAIM = 2000
# The runs that are under way or unrecorded, and so what a crash repeats, stay within this many times `slots` (G8).
CLAIMED_PER_SLOT = 4
# A claim's handlers get the GIL before the next poll does, or a claim for the few slots that are left.
HEAD_START_SECONDS = 0.001


class Dispatcher(Service):
    def __init__(
        self,
        claimer: Claimer,
        heartbeat: Heartbeat,
        runner: Runner,
        recorder: Recorder,
        planner: Planner,
        burst: Burst,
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
        self._burst = burst
        self._env = env
        self._pacing = pacing
        self._in_vain = False  # the last poll saw runs, and no claim since has taken or throttled one

    def step(self) -> float:
        if not self.timer.is_busy:
            self._give_back(self._claimer.unconfirmed.find_committed())
        room = self._room()
        if room <= 0:
            self.timer.forget_poll()
            return self._pacing.poll
        for_timer = self.timer.is_timer_due
        if self.timer.may_skip_poll() and (share := self._claimer.guess(room, for_timer=for_timer)):
            return self._claim(share)
        # Under `tick()` a poll comes before each round of claims, so that the order of runs never depends on timing.
        if self.timer.is_busy and (self._pacing.is_live or self._in_vain) and (share := self._claimer.choose(room)):
            return self._claim(share)
        if pause := self.timer.after_round(in_vain=self._in_vain):
            self._in_vain = False
            return pause
        return self._poll(room)

    def _room(self) -> int:
        slots, active = self._lease.row.slots, len(self._runner.active)
        if self._lease.time_left(self._env.lease) <= 0 or self._runner.is_backing_off:
            return 0
        return min(slots - active, CLAIMED_PER_SLOT * slots - active - self._recorder.unrecorded, MAX_CLAIM)

    def _poll(self, room: int) -> float:
        peek = self._claimer.peek()
        if peek.has_review:
            self._planner.wake()
        share, timed = self._claimer.choose(room), self._claimer.guess(room, for_timer=True)
        wait, ahead_to = self.timer.after_poll(peek, has_work=share is not None, may_claim_ahead=timed is not None)
        self._in_vain, chosen = share is not None, share or timed
        if wait or chosen is None:
            self._burst.note_caught_up()
            return wait
        return self._claim(chosen, ahead_to)

    def _claim(self, share: Share, ahead_to: int | None = None) -> float:
        """Returns the seconds until the next step."""
        lapses, timer_at = self._lease.lapses, self.timer.take_timer(early=ahead_to is not None)
        try:
            runs = self._claimer.claim(share, timer_at, ahead_to)
        except BaseException:
            self.timer.end_busy()
            raise
        if runs != []:
            self._in_vain = False
            self.timer.note_progress()
        is_full = len(runs or ()) >= share.limit
        if runs and is_full and runs[-1].kind == "scheduled" and self._pacing.is_live:
            self._burst.note_full_claim()
        else:
            self._burst.note_caught_up()
        if not runs:
            return 0
        self._start(runs, lapses)
        if not self._pacing.is_live or (is_full and self._room() >= len(runs)):
            return 0
        self.wake.event.clear()  # the next step will see to whatever this was for
        return HEAD_START_SECONDS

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
