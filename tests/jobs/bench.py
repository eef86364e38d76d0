"""A scheduler with one task whose calls are logged, and a worker whose attempts last as long as a test likes."""

import time
from datetime import datetime, timedelta
from functools import partial
from itertools import count

from tests.support import START
from tocsin import current
from tocsin.model.definitions import Manifest
from tocsin.model.policy import Policy
from tocsin.model.rows import SECOND, InstanceRow
from tocsin.ops import claims, finish, instances
from tocsin.ops.sources import Claimant, Source
from tocsin.rules.outcomes import Outcome

HOURLY = "0 * * * *"
ZERO = datetime.fromisoformat(START)


def at(hours=0, minutes=0, seconds=0):
    return ZERO + timedelta(hours=hours, minutes=minutes, seconds=seconds)


def hour(instant):
    return (instant - ZERO) / timedelta(hours=1)


class Bench:
    """Times are hours since the start. The job under test is named `job`."""

    def __init__(self, app, clock):
        self.app, self.clock = app, clock
        self.calls = []
        self.events = []
        self.act = lambda: None
        app.task(self._work, name="work")
        app.on("job.*")(lambda event: self.events.append(event.name))

    def _work(self, n: int = 0):
        self.calls.append(hour(current().scheduled_for))
        return self.act() or n

    def add(self, schedule=HOURLY, args=None, name="job", **policy):
        return self.app.add_job(name, "work", schedule, args, **policy)

    def fail(self):
        self.act = lambda: 1 / 0

    def mend(self):
        self.act = lambda: None

    def tick(self, hours=None, minutes=0, seconds=0):
        if hours is not None:
            self.clock.set(at(hours, minutes, seconds))
        return self.app.tick()

    @property
    def job(self):
        return self.app.get_job("job")

    def runs(self, state=None):
        """Oldest first."""
        return self.app.runs(job="job", state=state, limit=10_000)[::-1]

    def times(self, state):
        return [hour(run.scheduled_for) for run in self.runs(state)]

    def skips(self):
        return [(hour(run.scheduled_for), run.reason, run.missed) for run in self.runs("skipped")]

    def begin(self, hours):
        """Have another instance start what is due then, and not finish it yet."""
        self.clock.set(at(hours))
        worker = SlowWorker(self.app, lease=10**9)
        assert worker.claim()
        return worker


class SlowWorker:
    """Takes the steps of a working instance one at a time. If it is never heard of again, it has crashed."""

    _numbers = count(1)

    def __init__(self, app, lease):
        self._transactions = app._backend.transactions
        row = InstanceRow(next(self._numbers), 0, "slow", "elsewhere", 0, 0, 1, 0, 0, lease * SECOND, lease * SECOND)
        self._row = app._backend.transact(
            partial(instances.join, instance=row, manifest=Manifest({}, {}, [], []), starting=False)
        )
        self.run = None

    def claim(self):
        who, source = Claimant(self._row.id, "elsewhere", ("work",)), Source("default", ("work",))
        self.run = next(
            iter(claims.claim(self._transactions, who, source, next(self._numbers), 1, promoting=True)), None
        )
        return self.run

    def claim_any(self, tasks):
        """The first run that a poll finds, in whatever queue and under whatever limit."""
        limited = frozenset(claims.limited_tasks(self._transactions))
        who = Claimant(self._row.id, "elsewhere:1", tuple(sorted(tasks)), limited)
        for source in claims.peek(self._transactions, who).sources:
            if runs := claims.claim(self._transactions, who, source, next(self._numbers), 1):
                [self.run] = runs
                break
        return self.run

    def renew(self):
        assert instances.renew(self._transactions, self._row)

    def end(self, kind="succeeded", **details):
        """Whether the store took the outcome."""
        report = finish.Completion(self.run, Policy(), Outcome(kind, **details), time.monotonic())
        return not finish.record(self._transactions, [report], announce=False).rejected
