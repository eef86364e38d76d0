"""The guarantees that name a time: G3, G8 and G9.

A wait counts in full, less the instants at which the harness did or measured something that the guarantee allows for.
"""

from collections import Counter
from functools import lru_cache
from itertools import pairwise
from math import inf
from statistics import median

from tests.faults.evidence import BACKOFF_SECONDS, grouped, seconds, union, without_scraps
from tests.faults.watchers import PERIOD
from tests.faults.workload import LEASE, LIMITS, SLOTS, takes

RECOVERY_SECONDS = LEASE + 5
START_SECONDS = RECORD_SECONDS = 1
LOCK_SECONDS = LEASE + 2  # for how long a server lets a lost client keep its locks
OUTAGE_SECONDS = 0.35 * LEASE  # with the quarter of a lease between renewals, a gap that starts leases afresh
REFILL_SECONDS = 0.05  # a slot that is taken again this soon went to an older run
UNHINDERED = ["plain", "split", "ledger", "flaky"]  # enqueued, with no limit


class Allowances:
    """Masks of what may delay a run."""

    def __init__(self, seen):
        self._seen = seen
        long = [
            entry
            for entry in seen.entries["outage"] + seen.entries["stalled"]
            if entry.at - entry.since > OUTAGE_SECONDS
        ]
        self.unresponsive = seen.outages | seen.mask(long, BACKOFF_SECONDS) | seen.mask(seen.entries["sluggish"])
        self.fresh_leases = seen.outages | seen.mask(long, LEASE)
        locked, stuck = seen.mask(seen.entries["locked"]), seen.mask(seen.entries["frozen"] + seen.entries["cut off"])
        self._stuck_locks = locked & (stuck | seen.mask(seen.entries["silenced"], LOCK_SECONDS - LEASE))
        self.locks = self._stuck_locks | (locked & seen.mask(seen.entries["starved"]))
        self._full = {
            pid: self._at_least(SLOTS, [(attempt.at, attempt.until + REFILL_SECONDS) for attempt in attempts])
            for pid, attempts in grouped(seen.attempts, lambda attempt: attempt.pid).items()
        }
        self._able = {}
        claims = [claim for claims in seen.claims.values() for claim in claims]
        self._limits = {
            task: self._at_least(most, [self._held(claim) for claim in claims if self._task(claim) == task])
            for task, most in LIMITS.items()
        }
        self._suspects = [claim for claim in claims if self._suspect_from(claim.run) < claim.since]

    def for_recovery(self, run, since):
        """By cause. An instant goes to the first that has it."""
        turn = self._limits.get(run.task, 0)
        if (suspect_from := self._suspect_from(run.id)) < inf:
            others = union(self._seen.span(*self._held(claim)) for claim in self._suspects if claim.run != run.id)
            turn |= others & self._seen.span(suspect_from, inf)
        return {
            "an outage, and the fresh lease after it": self.fresh_leases,
            "a further claim that met a fault": self.held_in_trouble(run, since),
            "a stuck instance's locks": self._stuck_locks,
            "a fault in every instance that could take it": ~self.able(run.task, "injected"),
            "starvation": ~self.able(run.task, "trouble") | self.locks,
            "a limit, or other suspects": turn,
        }

    def able(self, task, unless, *, only_current=False):
        """When some instance that has the task had a free slot, and was not in the mask that `unless` names."""
        if (key := (task, unless, only_current)) not in self._able:
            self._able[key] = union(
                process.serving & ~getattr(process, unless) & ~self._full.get(pid, 0)
                for pid, process in self._seen.processes.items()
                if process.serving and takes(process.number, task) and (process.is_current or not only_current)
            )
        return self._able[key]

    def held_in_trouble(self, run, since):
        """When it was claimed by an instance that could not start it. If that one died, a new recovery is timed."""
        seen, mask = self._seen, 0
        for claim in seen.claims[run.id]:
            process, held = seen.processes[claim.pid], seen.span(claim.since - PERIOD, claim.until + PERIOD)
            if claim.since > since:
                mask |= held & (process.unsettled | seen.span(process.signalled, inf))
        return mask

    def _suspect_from(self, run):
        """When its second lost claim began. That one may have been lost before its handler could start."""
        return [*sorted(claim.since for claim in self._seen.claims[run] if claim.is_lost), inf, inf][1]

    def _task(self, claim):
        return claim.run in self._seen.runs and self._seen.runs[claim.run].task

    def _held(self, claim):
        return claim.since, max([claim.until + PERIOD, *(attempt.until for attempt in claim.attempts)])

    def _at_least(self, count, spans):
        """When that many of these overlapped."""
        mask, going, since = 0, 0, 0
        for at, change in sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans]):
            mask |= self._seen.span(since, at) if going >= count else 0
            going, since = going + change, at
        return mask


allowances = lru_cache(1)(Allowances)


def recoveries(seen):
    """For each claim that died with its process: the seconds to the run's next start that count, and that do not."""
    for run in (run for run in seen.runs.values() if run.task != "saga"):  # whose starts are not in the journal
        for claim in seen.claims[run.id]:
            gone = seen.processes[claim.pid].gone
            if claim.died and not any(claim.since < other.since < gone for other in seen.claims[run.id]):
                end = run.finished_at.timestamp() if run.finished_at else seen.now
                end = min([end, *(attempt.at for attempt in seen.of_run.get(run.id, ()) if attempt.at > gone)])
                wait, allowed = seen.span(gone, end), Counter()
                for cause, mask in allowances(seen).for_recovery(run, gone).items():
                    allowed[cause], wait = seconds(wait & mask), wait & ~mask
                if end > gone:
                    yield run, gone, seconds(wait), allowed


def slow_recoveries(seen):
    for run, gone, counted, allowed in recoveries(seen):
        if counted > RECOVERY_SECONDS:
            yield f"run {run.id} of {run.task} took {counted} s to resume after {gone}, beside {dict(+allowed)}"


def outcome_delays(seen):
    """For how long the store still showed a run as running, after its handler had returned."""
    allowed = allowances(seen)
    for claim in [claim for claims in seen.claims.values() for claim in claims]:
        process = seen.processes[claim.pid]
        if process.is_current and claim.attempts and (attempt := claim.attempts[-1]).completed:
            wait = seen.span(attempt.until, min(claim.until, process.alive_until))
            yield attempt, seconds(without_scraps(wait & ~(process.unsettled | allowed.unresponsive | allowed.locks)))


def held_outcomes(seen):
    for attempt, counted in outcome_delays(seen):
        if counted > RECORD_SECONDS:
            yield f"run {attempt.run} of {attempt.task} ended at {attempt.until}, and {counted} s later was not stored"


def start_delays(seen):
    allowed = allowances(seen)
    due = {entry.run: entry.at for entry in seen.entries["enqueued"] if entry.run in seen.runs}
    due = {run: at for run, at in due.items() if seen.runs[run].task in UNHINDERED}
    due |= {run.id: run.scheduled_for.timestamp() for run in seen.owed if run.job == "stepping"}
    in_turn = sorted((run for run in seen.owed if run.job == "each"), key=lambda run: run.scheduled_for)
    for before, run in pairwise(in_turn):
        if before.state == "succeeded":
            ended = [*(claim.until + PERIOD for claim in seen.claims[before.id]), seen.of_run[before.id][-1].until]
            due[run.id] = max(run.scheduled_for.timestamp(), *ended)
    for run, at in ((seen.runs[run], at) for run, at in due.items()):
        end = run.finished_at.timestamp() if run.finished_at else seen.now
        wait = seen.span(at, min([end, *(attempt.at for attempt in seen.of_run.get(run.id, ()))]))
        wait &= allowed.able(run.task, "unsettled", only_current=True) & ~allowed.unresponsive & ~allowed.locks
        # Once a claim is lost, the wait is a recovery's.
        lost = min((claim.since for claim in seen.claims[run.id] if not claim.attempts), default=inf)
        yield run, at, seconds(without_scraps(wait & ~allowed.held_in_trouble(run, 0) & seen.span(at, lost)))


def late_starts(seen):
    for run, due, counted in start_delays(seen):
        if counted > START_SECONDS:
            yield f"run {run.id} of {run.task}, due at {due}, waited {counted} s beside a free slot"


def starved_share(seen):
    """Of the instances' time, how much they waited for a core or for the harness."""
    stalls, processes = seen.mask(seen.entries["stalled"]), seen.processes.values()
    lost = sum(seconds(process.serving & (process.starved | stalls)) for process in processes)
    return lost / sum(seconds(process.serving) for process in processes)


def figures(seen):
    found = [(counted, allowed) for _, _, counted, allowed in recoveries(seen)] or [(0, Counter())]
    whole = [counted + allowed.total() for counted, allowed in found]
    long = [each for each, total in zip(found, whole, strict=True) if total > RECOVERY_SECONDS]
    unresponsive = allowances(seen).unresponsive & seen.span(seen.began, seen.now)
    causes = allowances(seen).for_recovery(next(iter(seen.runs.values())), seen.now)
    return {
        "time starved, %": round(100 * starved_share(seen)),
        "time with an unresponsive store, %": round(100 * seconds(unresponsive) / (seen.now - seen.began)),
        "recoveries": sum(map(bool, whole)),
        "median recovery by the clock, s": round(median(whole), 2),
        "slowest recovery by the clock, s": round(max(whole), 2),
        "slowest recovery as G3 counts it, s": max(counted for counted, _ in found),
        f"recoveries over {RECOVERY_SECONDS} s by the clock": len(long),
        "their seconds that count": round(sum(counted for counted, _ in long)),
        **{f"their seconds due to {cause}": round(sum(allowed[cause] for _, allowed in long)) for cause in causes},
        "slowest outcome as G8 counts it, s": max((counted for _, counted in outcome_delays(seen)), default=0),
        "slowest start as G9 counts it, s": max((counted for _, _, counted in start_delays(seen)), default=0),
    }
