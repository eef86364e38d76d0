"""G1, G2, G4 and G5 for one job."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.jobs.bench import ZERO, SlowWorker
from tocsin import Conflict, Retry, Scheduler, current
from tocsin.testing import ManualClock

MINUTE = timedelta(minutes=1)
RETENTION = 45 * MINUTE
LEASE_SECONDS = 30

waits = st.sampled_from([10, 1, 0.5, 5, 15, 31, 60])
picks = st.integers(0, 5)
periods = st.sampled_from([10, 15])
options = st.fixed_dictionaries(
    {}, optional={"lookahead": st.just("40m"), "jitter": st.just("4m"), "max_lateness": st.just("12m")}
)


class JobHistory(RuleBasedStateMachine):
    def __init__(self, misfire, overlap):
        super().__init__()
        self.policy = {"misfire": misfire, "overlap": overlap, "retry": Retry(2, delay="7m")}
        self.clock = ManualClock(ZERO)
        self.app = Scheduler("memory", clock=self.clock, retention=RETENTION)
        self.app.task(self.handler, name="work")
        self.period = None
        self.failing = False
        self.occurrences = []  # worked out here by arithmetic, as time passes
        self.backfilled_instead = set()
        self.records = {}  # every run that was ever listed, pruned ones included
        self.retried = set()
        self.starts = []  # the handlers' own log: the run, its occurrence, when, and how many claims were held
        self.workers = []

    def handler(self):
        self.log_start(current().run_id, current().scheduled_for)
        if self.failing:
            raise OSError

    def log_start(self, run_id, scheduled_for):
        claims = max(len(self.app.runs(state="running")), 1 + len(self.workers))
        self.starts.append((run_id, scheduled_for, self.clock.now(), claims))

    def pick(self, index, *states):
        runs = [run for run in self.app.runs() if run.state in states]
        return runs[index % len(runs)] if runs else None

    @initialize(period=periods, options=options)
    def add(self, period, options):
        self.replace(period, options)

    @rule(period=periods, options=options)
    def replace(self, period, options):
        self.period = period
        self.app.add_job("job", "work", f"*/{period} * * * *", **self.policy, **options)

    @rule(minutes=waits)
    def advance(self, minutes):
        before = (self.clock.now() - ZERO) / MINUTE
        self.clock.advance(minutes * MINUTE)
        passed = range(int(before) + 1, int(before + minutes) + 1)
        self.occurrences += [ZERO + minute * MINUTE for minute in passed if minute % self.period == 0]
        for worker in self.workers:
            worker.renew()

    @rule(minutes=waits | st.just(0), failing=st.booleans())
    def tick(self, minutes, failing):
        """It prunes, too."""
        self.advance(minutes)
        self.failing = failing
        self.app.tick()

    @rule()
    def pause_or_resume(self):
        (self.app.resume if self.app.get_job("job").state == "paused" else self.app.pause)("job")

    @rule()
    def run_now(self):
        self.app.run_now("job")

    @rule(back=st.sampled_from([0, 20, 40]), length=st.sampled_from([10, 40]), rerun=st.booleans())
    def backfill(self, back, length, rerun):
        end = self.clock.now() - back * MINUTE
        with suppress(Conflict):  # its history was pruned
            filled = {run.scheduled_for for run in self.app.backfill("job", end - length * MINUTE, end, rerun)}
            had = [run for run in self.records.values() if run.kind != "manual" and run.state != "skipped"]
            self.records_change_only_as_they_may()
            assert rerun or not [
                run for run in had if run.scheduled_for in filled and self.records.get(run.id) == run
            ], "an occurrence was repeated without rerun"
            self.backfilled_instead |= filled - self.accounted_for()

    @rule(index=picks)
    def cancel(self, index):
        if run := self.pick(index, "pending", "running"):
            self.app.cancel(run)

    @rule(index=picks)
    def retry(self, index):
        if (run := self.pick(index, "failed", "cancelled", "skipped")) and run.missed <= 1:
            self.retried.add(self.app.retry(run).id)

    @rule(minutes=waits)
    def begin_a_long_run(self, minutes):
        self.advance(minutes)
        if run := (worker := SlowWorker(self.app, LEASE_SECONDS)).claim():
            self.log_start(run.id, self.app.get_run(run.id).scheduled_for)
            self.workers.append(worker)

    @rule(kind=st.sampled_from(["succeeded", "errored", "interrupted"]))
    def end_a_long_run(self, kind):
        if self.workers:
            assert self.workers.pop(0).end(kind), "the owner's outcome was rejected"

    @rule(failing=st.booleans())
    def crash(self, failing):
        if not self.workers:
            self.begin_a_long_run(10)
            self.records_change_only_as_they_may()
        if self.workers:
            dead = self.workers.pop()
            self.tick(1, failing)
            before = self.app.get_run(dead.run.id)
            assert not dead.end(value='"late"'), "G5: a lost claim wrote"
            assert self.app.get_run(dead.run.id) == before

    @invariant()
    def records_change_only_as_they_may(self):
        listed, now = {run.id: run for run in self.app.runs(limit=10_000)}, self.clock.now()
        for run in list(self.records.values()):
            if run.finished_at and run.id in listed:
                assert listed[run.id] == run or run.id in self.retried, "G5: a finished run changed"
            elif run.finished_at:
                assert now - run.finished_at > RETENTION, "G2: a run was pruned early"
            elif run.id not in listed:
                assert (run.kind, run.started_at) == ("scheduled", None), "G2: an unfinished run vanished"
                del self.records[run.id]
        self.records |= listed
        self.retried.clear()

    @invariant()
    def no_occurrence_has_two_runs_and_no_two_runs_overlap(self):
        self.records_change_only_as_they_may()
        stored = Counter(run.scheduled_for for run in self.records.values() if run.kind == "scheduled")
        assert max(stored.values(), default=1) == 1, "G1"
        for run_id, scheduled_for, started, claims in self.starts:
            assert self.records[run_id].scheduled_for == scheduled_for <= started
            assert claims == 1 or self.policy["overlap"] == "allow", "G4"

    def accounted_for(self):
        """The occurrences that have a scheduled run, or lie in a stretch that a skipped one stands for."""
        own = {run.scheduled_for: run for run in self.records.values() if run.kind == "scheduled"}
        accounted, stretch = set(), 0
        for occurrence in self.occurrences:
            if occurrence in own:
                accounted.add(occurrence)
                stretch += max(own[occurrence].missed - 1, 0)
            elif stretch and occurrence not in self.backfilled_instead:
                accounted.add(occurrence)
                stretch -= 1
        assert stretch == 0, "G1: more occurrences were counted as missed than there were"
        return accounted

    def settle(self):
        """Once every hold and claim is gone, each occurrence has been run or recorded."""
        while self.workers:
            self.end_a_long_run("succeeded")
        self.app.resume("job")
        for minutes in (0, 8, 8):
            self.no_occurrence_has_two_runs_and_no_two_runs_overlap()
            self.tick(minutes, failing=False)
        self.no_occurrence_has_two_runs_and_no_two_runs_overlap()
        assert set(self.occurrences) - self.accounted_for() - self.backfilled_instead == set(), "G2"
        called = {start[0] for start in self.starts}
        for run in self.records.values():
            assert run.finished_at or run.due_at > self.clock.now(), "G2: a run is stuck"
            assert run.id in called or run.state != "succeeded"
            assert run.reason or run.state != "skipped"

    def teardown(self):
        try:
            if self.period:
                self.settle()
        finally:
            self.app._backend.close()
