"""Queues, pools, holds, expiry and debounce: no run starts when it may not, and none waits when it may start (G9)."""

from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.histories.jobs import LEASE_SECONDS, MINUTE, picks
from tests.jobs.bench import ZERO, SlowWorker
from tocsin import Conflict, Retry, Scheduler, current
from tocsin.testing import ManualClock

TASKS = {
    "plain": {},
    "mail": {"queue": "mail"},
    "charge": {"pool": "bank"},
    "refund": {"pool": "bank", "queue": "mail"},
}
HOLDS = [("queue", "default"), ("queue", "mail"), *(("task", task) for task in TASKS), ("host", "here")]

tasks = st.sampled_from([*TASKS])
waits = st.sampled_from([0, 1, 3, 10])
limits = st.sampled_from([None, 2, 8])


@dataclass
class Expected:
    task: str
    queue: str
    key: str | None
    argument: int
    first_asked: datetime
    due: datetime
    expires: datetime | None
    starts: int = 0
    deaths: int = 0


class QueueHistory(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock = ManualClock(ZERO)
        self.app = Scheduler("memory", clock=self.clock, host="here")
        self.app.pool("bank", concurrency=1)
        for name, options in TASKS.items():
            self.app.task(self.handler, name=name, retry=Retry(2, delay="2m"), **options)
        self.app.tick()
        self.expected = {}  # by run
        self.holds = set()
        self.workers = []
        self.failing = False
        self.broken = []  # noted and not raised, since Tocsin would catch what a handler raises
        self.arguments = count()

    def handler(self, argument: int):
        self.note_start(current().run_id, argument, "here")
        if self.failing:
            raise OSError

    def note_start(self, run_id, argument, host):
        run, now = self.expected[run_id], self.clock.now()
        running = {each.id for each in self.app.runs(state="running")} | {worker.run.id for worker in self.workers}
        wrongs = {
            "early": now < run.due,
            "with old arguments": argument != run.argument,
            "after it had expired": not run.starts and run.expires and now >= run.expires,
            "on hold": self.is_held(run, host),
            "beside a run of its pool or key": self.is_excluded(run, running - {run_id}),
        }
        self.broken += [f"run {run_id} started {how}" for how, is_so in wrongs.items() if is_so]
        run.starts += 1

    def is_held(self, run, host):
        return self.holds & {("queue", run.queue), ("task", run.task), ("host", host)}

    def is_excluded(self, run, running):
        return any(
            (run.key and run.key == other.key) or ("pool" in TASKS[run.task] and "pool" in TASKS[other.task])
            for other in map(self.expected.get, running)
        )

    def unfinished(self):
        return [run for run in self.app.runs(limit=10_000)[::-1] if not run.finished_at]

    def pick(self, index, *states):
        runs = [run for run in self.app.runs() if run.state in states]
        return runs[index % len(runs)] if runs else None

    def ask(self, task, queue, expires, **options):
        """Returns the stored run, and what would be expected of a new one."""
        now, argument, expires = self.clock.now(), next(self.arguments), expires and expires * MINUTE
        run = self.app.enqueue(task, {"argument": argument}, queue=queue, expires=expires, **options)
        queue, due = queue or TASKS[task].get("queue", "default"), now + options.get("delay", 0 * MINUTE)
        return run, Expected(task, queue, options.get("key"), argument, now, due, expires and now + expires)

    @rule(task=tasks, queue=st.sampled_from([None, "mail"]), delay=waits, expires=limits, priority=st.integers(0, 1))
    def enqueue(self, task, queue, delay, expires, priority):
        run, self.expected[run.id] = self.ask(task, queue, expires, delay=delay * MINUTE, priority=priority)

    @rule(task=st.sampled_from(["plain", "charge"]), minutes=st.sampled_from([1, 4]), most=limits, expires=limits)
    def debounce(self, task, minutes, most, expires):
        """The task's name is the key."""
        same = {run.id: self.expected[run.id] for run in self.unfinished() if self.expected[run.id].key == task}
        waiting = [run_id for run_id, run in same.items() if not run.starts]
        run, new = self.ask(task, None, expires, key=task, debounce=minutes * MINUTE, max_wait=most and most * MINUTE)
        assert [run.id] == waiting or (not waiting and run.id not in self.expected), "the wrong run was put off"
        if waiting:
            new.first_asked = same[run.id].first_asked
        new.due += minutes * MINUTE
        new.due = min(new.due, new.first_asked + most * MINUTE) if most else new.due
        assert run.due_at == new.due
        self.expected[run.id] = new

    @rule(hold=st.sampled_from(HOLDS))
    def pause_or_resume(self, hold):
        (self.app.resume if hold in self.holds else self.app.pause)(**dict([hold]))
        self.holds ^= {hold}

    @rule(index=picks)
    def cancel(self, index):
        if run := self.pick(index, "pending", "running"):
            self.app.cancel(run)

    @rule(index=picks)
    def retry(self, index):
        if run := self.pick(index, "failed", "cancelled", "skipped"):
            expected = self.expected[run.id]
            with suppress(Conflict) if expected.key else nullcontext():  # another run may hold its key
                self.app.retry(run)
                # It is as new, but for its deadline. One that never started keeps a time that is still to come.
                expected.due, expected.expires, expected.starts = max(expected.due, self.clock.now()), None, 0

    @rule(minutes=waits)
    def advance(self, minutes):
        self.clock.advance(minutes * MINUTE)
        for worker in self.workers:
            worker.renew()

    @rule(minutes=waits, failing=st.booleans())
    def tick(self, minutes, failing):
        self.advance(minutes)
        self.failing = failing
        self.app.tick()
        now, unfinished = self.clock.now(), self.unfinished()
        keys = Counter(self.expected[run.id].key for run in unfinished)
        running = {worker.run.id for worker in self.workers}
        assert {run.id for run in unfinished if run.state == "running"} == running, "G3, G8"
        for run in [run for run in unfinished if run.id not in running]:
            expected = self.expected[run.id]
            assert expected.starts or not expected.expires or expected.expires > now, "an expired run still waits"
            follows = expected.key and not expected.starts and keys[expected.key] > 1
            is_free = not (follows or self.is_held(expected, "here") or self.is_excluded(expected, running))
            assert not is_free or (run.due_at if expected.starts else expected.due) > now, f"G9: run {run.id} waits"

    @rule(minutes=waits)
    def begin_a_long_run(self, minutes):
        self.advance(minutes)
        if run := (worker := SlowWorker(self.app, LEASE_SECONDS)).claim_any(TASKS):
            self.note_start(run.id, self.app.get_run(run.id).args["argument"], "elsewhere")
            self.workers.append(worker)

    @rule(kind=st.sampled_from(["succeeded", "errored", "interrupted"]))
    def end_a_long_run(self, kind):
        if self.workers:
            assert self.workers.pop(0).end(kind), "the owner's outcome was rejected"

    @rule()
    def crash(self):
        if self.workers:
            dead = self.workers.pop()
            self.expected[dead.run.id].deaths += 1
            self.tick(1, failing=False)
            assert not dead.end(), "G5: a lost claim wrote"

    @invariant()
    def every_run_is_there_and_ended_for_a_reason(self):
        assert self.broken == []
        runs = self.app.runs(limit=10_000)
        assert {run.id for run in runs} == self.expected.keys(), "G2"
        for run in runs:
            expected = self.expected[run.id]
            assert run.queue == expected.queue
            assert expected.starts or run.state not in ("succeeded", "failed")
            assert run.reason != "crashed" or expected.deaths >= 3
            if run.state == "skipped":
                assert (run.reason, expected.starts) == ("expired", 0) and expected.expires <= run.finished_at

    def teardown(self):
        try:
            while self.workers:
                self.end_a_long_run("succeeded")
            for hold in sorted(self.holds):
                self.pause_or_resume(hold)
            for _ in range(2):
                self.tick(10, failing=False)
            self.every_run_is_there_and_ended_for_a_reason()
            assert self.unfinished() == [], "G2: a run is stuck"
        finally:
            self.app._backend.close()
