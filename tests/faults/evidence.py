"""What happened in a run of the harness, from the journal, beside the store's own account.

A set of instants is a *mask*: an integer with one bit for each hundredth of a second, to be combined with `&` and `|`.
"""

from collections import defaultdict
from functools import reduce
from math import inf
from operator import or_
from signal import SIGKILL
from types import SimpleNamespace

from tests.faults.journal import true_time
from tests.faults.workload import LEASE

BITS_PER_SECOND = 100
BACKOFF_SECONDS = 1  # the longest that a service waits before it tries the store again


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def union(masks):
    return reduce(or_, masks, 0)


def seconds(mask):
    return mask.bit_count() / BITS_PER_SECOND


def without_scraps(mask):
    """Drops the stretches of under a third of a second: between two measured delays, those prove nothing."""
    shifts = [1, 2, 4, 8, 16]
    for shift in shifts:
        mask &= mask >> shift
    for shift in shifts:
        mask |= mask << shift
    return mask


class Evidence:
    """Work that was asked for up to `until` must have finished."""

    def __init__(self, runs, ledger, journal, until):
        self.now, self.until, self.ledger = true_time(), until, ledger
        self.entries = grouped(journal.read(), lambda entry: entry.event)
        self.began = min(entry.at for entry in self.entries["declared"] + self.entries["ready"])
        self._origin = self.began - 60
        self.runs = {run.id: run for run in runs}
        self.owed = [run for run in runs if run.scheduled_for.timestamp() <= until]
        self.children = grouped(sorted(runs, key=lambda run: run.id), lambda run: run.parent)
        # No instance could help these: the store took no writes, or the links stood still with the harness.
        self.outages = self.mask(self.entries["outage"] + self.entries["stalled"])
        self.processes = defaultdict(self._new_process)
        self._read_processes()
        self.attempts = sorted(self.entries["start"], key=lambda attempt: attempt.at)
        self._read_attempts()
        self.named = {attempt.name: attempt for attempt in self.attempts}
        self.of_run = grouped(self.attempts, lambda attempt: attempt.run)
        self.claims = grouped(self._read_claims(), lambda claim: claim.run)
        self.admitted = set()  # the attempts that outlived their claim in a way that G4 admits

    def span(self, since, until):
        first, last = (
            round((min(max(at, self._origin), self.now) - self._origin) * BITS_PER_SECOND) for at in (since, until)
        )
        return ((1 << max(last - first, 0)) - 1) << first

    def mask(self, entries, after=0):
        return union(self.span(entry.since, entry.at + after) for entry in entries)

    def may_have_lost_lease(self, pid, since, until):
        """Whether it was held up for half a lease, within one lease. Renewing four times a lease, it survives less."""
        trouble = self.processes[pid].trouble | self.outages
        ends = range(int(since * 10), int(min(until, self.now) * 10) + 2)
        return any(seconds(trouble & self.span(end / 10 - LEASE, end / 10)) >= LEASE / 2 for end in ends)

    def is_overtaken(self, attempt, at):
        return any(other.number > attempt.number and other.at < at for other in self.of_run[attempt.run])

    @staticmethod
    def _new_process():
        """`alive_until` is the last instant at which it certainly ran, and `gone` the first at which it did not."""
        times = {"ready": inf, "signalled": inf, "alive_until": inf, "gone": inf}
        return SimpleNamespace(number=None, is_current=True, signal=None, killed_by=None, code=None, **times)

    def _read_processes(self):
        for entry in self.entries["launched"]:
            self.processes[entry.pid].number, self.processes[entry.pid].is_current = entry.number, entry.is_current
        for entry in self.entries["ready"]:
            self.processes[entry.pid].ready = entry.at
        for entry in self.entries["signalled"]:
            if (process := self.processes[entry.process]).signal != SIGKILL:
                process.signalled = min(process.signalled, entry.at)
                process.alive_until, process.signal, process.killed_by = entry.at, entry.signal, entry.by
        for entry in self.entries["stopped"]:
            self.processes[entry.pid].alive_until = entry.at
        for entry in self.entries["gone"]:
            process = self.processes[entry.process]
            process.gone, process.code, process.alive_until = entry.at, entry.code, min(process.alive_until, entry.at)
        frozen, starved = (grouped(self.entries[event], lambda e: e.process) for event in ("frozen", "starved"))
        cut_off = grouped(self.entries["cut off"], lambda entry: entry.host)
        links = {host: (self.mask(cuts), self.mask(cuts, BACKOFF_SECONDS)) for host, cuts in cut_off.items()}
        for pid, process in self.processes.items():
            cut, backing_off = links.get(process.number, (0, 0))
            process.starved = self.mask(starved[pid])
            process.paused = process.starved | self.mask(frozen[pid])
            process.injected = self.mask(frozen[pid]) | cut
            process.trouble = process.starved | process.injected
            process.unsettled = process.starved | self.mask(frozen[pid], BACKOFF_SECONDS) | backing_off
            process.serving = self.span(process.ready, min(process.signalled, process.gone))

    def _read_attempts(self):
        ends = {entry.name: entry for entry in self.entries["end"]}
        for attempt in self.attempts:
            end, process = ends.get(attempt.name), self.processes[attempt.pid]
            attempt.ended, attempt.completed = bool(end), bool(end and end.completed)
            attempt.died = not end and process.gone < inf
            attempt.until = end.at if end else process.alive_until

    def _read_claims(self):
        """Each is known from its attempt, from a look at the store, or from both."""
        sightings = [(a.run, a.number, a.pid, a.at, a.at) for a in self.attempts]
        sightings += [(e.run, e.number, e.process, e.since, e.at) for e in self.entries["claimed"]]
        for (run, number, pid), seen in grouped(sightings, lambda sighting: sighting[:3]).items():
            since, until = min(each[3] for each in seen), max(each[4] for each in seen)
            attempts = [a for a in self.of_run.get(run, ()) if (a.number, a.pid) == (number, pid)]
            died = any(attempt.died for attempt in attempts) or until > self.processes[pid].gone
            is_lost = died or self.may_have_lost_lease(pid, since, until + 0.5)
            facts = {"since": since, "until": until, "died": died, "is_lost": is_lost, "attempts": attempts}
            yield SimpleNamespace(run=run, number=number, pid=pid, **facts)
