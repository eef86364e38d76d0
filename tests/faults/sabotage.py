"""Ways to break Tocsin from inside an instance's process, to show that the checks notice."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tests.faults import checks, silence, timing
from tests.faults.workload import LEASE
from tocsin.engine import claimer, dispatcher, heartbeat, invoke, lease, recorder, rescuer
from tocsin.model.rows import SECOND, JobRow
from tocsin.ops import recovery, steps
from tocsin.rules import troubles
from tocsin.rules.outcomes import Outcome
from tocsin.store import jobs, session


class Sabotage(NamedTuple):
    apply: Callable  # gets the number of the instance's host
    check: Callable  # the one that must catch it
    faults: list[str]  # those that it needs to show
    database: str


SABOTAGE = {}


def caught_by(check, *faults, database="sqlite"):
    def register(apply):
        SABOTAGE[apply.__name__] = Sabotage(apply, check, [*faults], database)
        return apply

    return register


@caught_by(checks.doubled_occurrences, "kill", database="postgres")
def planning(host):
    """Planners no longer take turns, and jobs forget which occurrences have come due."""
    jobs.lock = lambda db, names, **_: [job for name in sorted(names) if (job := jobs.get(db, name))]
    rewrite = jobs.rewrite
    jobs.rewrite = lambda db, rows: rewrite(db, [replace(row, cursor_at=None) for row in rows])


@caught_by(checks.lost_first_occurrences)
def first_occurrence(host):
    """A new job's first occurrence is passed over."""
    JobRow.floor = property(lambda job: max(job.cursor_at or 0, (job.since or 0) + SECOND))


@caught_by(timing.slow_recoveries, "kill")
def rescue(host):
    """Nobody takes back a dead instance's runs."""
    rescuer.Rescuer._recover_if_lapsed = lambda *_: 1


@caught_by(checks.crashes_without_deaths)
def crashes(host):
    """An error fails its run as `crashed`."""
    invoke.raised = lambda *_: Outcome("failed", reason="crashed")


@caught_by(checks.repeated_steps)
def replay(host):
    """A resumed run forgets the steps that it has stored, but for its waits."""
    stored = steps.to_replay
    steps.to_replay = lambda db, run: [step for step in stored(db, run) if step.kind != "step"]


@caught_by(checks.overlaps)
def heartbeats(host):
    """All instances but one renew too seldom, and go on working."""
    if host:
        lease.Lease.time_left = lambda *_: LEASE
        heartbeat.RENEWALS_PER_LEASE = 0.6


# Not on SQLite, where a process that freezes inside a write lets nobody take its runs.
@caught_by(checks.stale_writes, "freeze", "freeze", database="postgres")
def fencing(host):
    """Every claim gets the same token, so a lost one looks like the current one."""
    claimer.random_id = lambda: 1


@caught_by(checks.bad_exits)
def errors(host):
    """A handler's error ends the instance."""
    invoke.raised = lambda *_: os._exit(0)


@caught_by(checks.early_starts)
def clock(host):
    """The store's time is taken to be later than it is."""
    now = session.Session.now
    session.Session.now = lambda db: now(db) + SECOND // 2


@caught_by(timing.held_outcomes)
def outcomes(host):
    """Outcomes are written every few seconds."""
    step = recorder.Recorder.step
    recorder.Recorder.step = lambda self: time.sleep(3) or step(self)


@caught_by(checks.too_many_repeats, "flood", "flood", "kill")
def unrecorded(host):
    """An instance goes on claiming while it writes no outcome."""
    dispatcher.CLAIMED_PER_SLOT = 1000
    recorder.Recorder.step = lambda self: 1


@caught_by(timing.late_starts)
def slots(host):
    """An instance claims nothing while it runs anything."""
    room = dispatcher.Dispatcher._room
    dispatcher.Dispatcher._room = lambda self: 0 if self._runner.active else min(room(self), 1)


@caught_by(checks.victims_of_killers, "killer")
def suspects(host):
    """Runs that have lost their process are resumed together, and each is blamed for the next death."""
    recovery.is_suspect = claimer.is_suspect = lambda run: False
    recovery.Counter = lambda _: {True: 0, False: 0}


@caught_by(silence.silent_delays, "outage", "kill")
def deadlines(host):
    """No review notes by when a job must succeed."""
    troubles.watch_deadline = lambda snapshot: None
