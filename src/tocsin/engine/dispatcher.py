"""Claims due runs for the free slots, and hands them to the runner."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

from tocsin.engine.attempt import Attempt, Surroundings
from tocsin.engine.catalog import Catalog
from tocsin.engine.keeper import Keeper, random_id
from tocsin.engine.recorder import Recorder
from tocsin.engine.role import Role
from tocsin.engine.runner import Runner
from tocsin.engine.rush import Rush
from tocsin.errors import BadInput, StoreError
from tocsin.ops import claims
from tocsin.ops.claims import Claimant
from tocsin.ops.core import Core
from tocsin.ops.finish import Report
from tocsin.policy import merged
from tocsin.rows import SECOND, RunRow
from tocsin.rules.outcomes import Outcome

MAX_CLAIM = 2000
# While claims come back full, this is how often timed runs are still looked for.
LOOK_SECONDS = 0.05
# The last look comes this long before a run is due, which leaves only the claim, or its commit, for the instant itself.
GET_SET_SECONDS = 0.006
# After a claim that left nothing behind, its handlers get the GIL before the next look does.
HEAD_START_SECONDS = 0.001
LIMITS_SECONDS = 1.0
DOUBT_SECONDS = 600


class Prospect(NamedTuple):
    wait: float  # the seconds until there may be something to claim
    ahead_to: int | None = None  # the instant of a timed run, in the store's time, if the claim is to come before it


def _sleep_until(monotonic: float) -> None:
    time.sleep(max(monotonic - time.monotonic(), 0))


class Dispatcher(Role):
    def __init__(
        self,
        core: Core,
        keeper: Keeper,
        runner: Runner,
        recorder: Recorder,
        rush: Rush,
        around: Surroundings,
        poll: float,
    ) -> None:
        super().__init__()
        self.on_start: Callable[[Sequence[Attempt]], None] = lambda _: None
        self.on_review_due: Callable[[], None] = lambda: None
        self._core = core
        self._keeper = keeper
        self._runner = runner
        self._recorder = recorder
        self._rush = rush
        self._around = around
        self._poll = poll
        self._catalog: Catalog | None = None
        self._who = Claimant(keeper.row.id, keeper.row.host, (), frozenset())
        self._limits_read_at = self._busy_until = -inf
        self._timer_at = inf  # when a timed run is due, if that is soon or past
        self._fruitless = 0
        self._expecting = self._has_looked = False
        self._doubts: deque[tuple[int, float]] = deque(maxlen=200)  # claims that failed but may have been committed

    def step(self) -> float:
        self._settle_doubts()
        slots = self._keeper.row.slots
        room = min(slots - len(self._runner.active), MAX_CLAIM)
        if room <= 0 or self._recorder.backlog > 2 * slots + 100 or self._keeper.time_left(self._around.lease) <= 0:
            return self._poll
        expecting, self._expecting = self._expecting, False
        if self._has_looked and (expecting or time.monotonic() >= self._timer_at):
            self._has_looked = False  # so that a stream of hints cannot keep timed runs waiting
            return self._claim(room) or 0
        wait, ahead_to = self._look() if time.monotonic() >= self._busy_until else Prospect(0)
        if wait:
            self._fruitless = 0
            return wait
        pause = self._claim(room, ahead_to)
        if pause is not None or ahead_to is not None:  # a timer that is claimed ahead may well be another instance's
            self._fruitless = 0
            return pause or 0
        # Another instance was quicker, or holds a lock on what is due.
        self._fruitless += 1
        return 0 if self._fruitless == 1 else min(0.001 * 2 ** min(self._fruitless, 7), self._poll)

    def expect_work(self) -> None:
        """The next step claims without looking first."""
        self._expecting = True

    def forget_limits(self) -> None:
        self._limits_read_at = -inf

    def _look(self) -> Prospect:
        outlook = claims.look(self._core, self._claimant())
        self._has_looked, self._timer_at = True, -inf if outlook.has_timed else inf
        if outlook.has_review and not outlook.has_timed:
            self.on_review_due()
        if outlook.has_timed or outlook.has_work:
            self._busy_until = time.monotonic() + LOOK_SECONDS
            return Prospect(0)
        self._rush.end()
        wait = inf if outlook.next_at is None else (outlook.next_at - outlook.now) / SECOND
        if self._core.terms.horizon is not None or self._core.store.clock.manual:
            return Prospect(min(max(wait, GET_SET_SECONDS), self._poll))
        if wait > GET_SET_SECONDS:
            return Prospect(min(wait - GET_SET_SECONDS, self._poll))
        self._timer_at = time.monotonic() + wait
        who = self._claimant(needed_at=self._timer_at + GET_SET_SECONDS)
        # While it waited, a claim would hold SQLite's only write lock, or the locks of limited tasks.
        if not (self._core.store.dialect.one_writer or who.limited):
            return Prospect(0, ahead_to=outlook.next_at)
        return Prospect(max(self._timer_at - time.monotonic(), 1e-5))

    def _claim(self, room: int, ahead_to: int | None = None) -> float | None:
        """The seconds until the next step, or none if it got nowhere."""
        now, timer_at = time.monotonic(), self._timer_at
        who, token, lapses = self._claimant(needed_at=now), random_id(), self._keeper.lapses
        if promoting := now >= timer_at:
            self._timer_at = inf
        if self._rush.is_on:
            self._rush.extend(1)
        try:
            if ahead_to is None or who.limited:
                runs = claims.claim(self._core, who, token, room, promoting=promoting)
            else:
                self._timer_at = inf
                runs = claims.claim_at(self._core, who, token, room, ahead_to, partial(_sleep_until, timer_at))
        except StoreError:
            self._doubts.append((token, time.monotonic()))
            self._busy_until = -inf
            raise
        if runs is None:
            return 0
        if len(runs) < room:
            self._busy_until = -inf
        if len(runs) >= room and runs[-1].kind == "scheduled" and self._core.terms.horizon is None:
            self._rush.extend(started=len(runs))
        else:
            self._rush.end()
        self._start(runs, lapses)
        if not runs:
            return None
        return HEAD_START_SECONDS if len(runs) < room and self._core.terms.horizon is None else 0

    def _claimant(self, needed_at: float = -inf) -> Claimant:
        """For a claim at `needed_at`, it knows of the limits that other programs have lately declared."""
        catalog, now = self._keeper.catalog, time.monotonic()
        if catalog is not self._catalog or needed_at > self._limits_read_at + LIMITS_SECONDS:
            takes = catalog.manifest.takes
            limited = frozenset(claims.limited_tasks(self._core)).intersection(takes)
            self._who = self._who._replace(tasks=tuple(sorted(takes)), limited=limited)
            self._around = self._around._replace(wraps=catalog.wraps)
            self._catalog, self._limits_read_at = catalog, now
        return self._who

    def _settle_doubts(self) -> None:
        """A commit can land long after its connection broke, so such claims are looked for again and again."""
        while self._doubts and self._doubts[0][1] < time.monotonic() - DOUBT_SECONDS:
            self._doubts.popleft()
        if self._doubts and time.monotonic() >= self._busy_until:
            runs = claims.read_back(self._core, self._who.owner, [token for token, _ in self._doubts])
            found = {run.token for run in runs}
            self._doubts = deque((doubt for doubt in self._doubts if doubt[0] not in found), self._doubts.maxlen)
            self._give_back(runs)

    def _start(self, runs: Sequence[RunRow], lapses: int) -> None:
        """`lapses` is the keeper's count before the claim: after another, these runs may have been recovered."""
        assert self._catalog is not None
        attempts, around, entries = [], self._around, self._catalog.entries
        for run in runs:
            entry = entries[run.task]
            try:
                attempts.append(Attempt(run, entry, merged(entry.policy, run.policy), around))
            except BadInput as error:
                outcome = Outcome("failed", reason=str(error), error=str(error))
                self._recorder.submit(Report(run, merged(entry.policy), outcome, time.monotonic()))
        if not attempts:
            return
        lease = min(attempt.lease for attempt in attempts)
        with suppress(StoreError):
            self._keeper.cover(lease)
        if self.stopped.is_set() or self._keeper.time_left(lease) <= 0 or self._keeper.lapses != lapses:
            self._give_back([attempt.run for attempt in attempts])
            self.stopped.wait(LOOK_SECONDS)
        else:
            self.on_start(attempts)

    def _give_back(self, runs: Sequence[RunRow]) -> None:
        for run in runs:
            self._recorder.submit(Report(run, merged("{}"), Outcome("unstarted"), time.monotonic()))
