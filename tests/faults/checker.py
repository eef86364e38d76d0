"""Judges a run of the harness. What happened comes from the journal; the store's account must agree with it."""

from collections import Counter, defaultdict
from itertools import pairwise
from signal import SIGTERM
from statistics import median

from tests.faults.workload import CONCURRENCY, ELEMENTS, JOBS, LEASE, LEDGER_STEPS

RECOVERY_SECONDS = LEASE + 5


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class Checker:
    """The jobs were all there by `since`. Work that was asked for up to `until` must have finished."""

    def __init__(self, journal, runs, ledger, since, until):
        self.since = since.timestamp()
        self.journal, self.ledger, self.until = journal, ledger, until.timestamp()
        self.runs = {run.id: run for run in runs}
        self.owed = [run for run in runs if run.scheduled_for <= until]
        self.children = grouped(sorted(runs, key=lambda run: run.id), lambda run: run.parent)
        self.gone = {entry.process: entry for entry in journal.read("gone")}
        self.outages = journal.read("outage")
        self.frozen = grouped(journal.read("frozen", "stalled"), lambda entry: getattr(entry, "process", entry.pid))
        self.cut_off = grouped(journal.read("cut off"), lambda entry: entry.process)
        self.attempts = sorted(journal.read("start"), key=lambda attempt: attempt.at)
        ends = {entry.name: entry for entry in journal.read("end")}
        for attempt in self.attempts:
            end = ends.get(attempt.name)
            attempt.completed, attempt.died = bool(end and end.completed), not end and attempt.pid in self.gone
            attempt.until = end.at if end else self.gone[attempt.pid].at if attempt.died else float("inf")
        self.named = {attempt.name: attempt for attempt in self.attempts}
        self.of_run = grouped(self.attempts, lambda attempt: attempt.run)
        self.admitted = set()  # the attempts that outlived their claim in a way that G4 admits

    def violations(self, timed):
        checks = {
            "G1": [self._doubled_occurrences],
            "G2": [self._lost_occurrences, self._lost_runs, self._broken_pipes, self._gathered_twice],
            "G3": [self._lost_checkpoints, *[self._slow_recoveries] * timed],
            "G4": [self._overlaps],
            "G5": [self._stale_writes, self._repeated_effects],
            "G6": [self._bad_exits],
            "G7": [self._early_starts],
        }
        return [f"{name}: {problem}" for name, group in checks.items() for check in group for problem in check()]

    def figures(self):
        recoveries = [seconds for _, seconds in self._recoveries()] or [0]
        return {
            "drops that met a write": len(self.journal.read("dropped")),
            "runs": len(self.owed),
            "attempts": len(self.attempts),
            "fan-outs gathered": sum(run.task == "gather" and run.state == "succeeded" for run in self.owed),
            "attempts cut short by a death": sum(attempt.died for attempt in self.attempts),
            "attempts that outlived their claim, as G4 admits": len(self.admitted),
            "runs failed as crashed": sum(run.reason == "crashed" for run in self.owed),
            "median recovery, s": round(median(recoveries), 2),
            "slowest recovery, s": round(max(recoveries), 2),
        }

    def _doubled_occurrences(self):
        seen = {(attempt.job, attempt.due, attempt.run) for attempt in self.attempts if attempt.job}
        for (job, due), count in Counter((job, due) for job, due, _ in seen).items():
            if count > 1:
                yield f"{count} runs of {job} were started for the occurrence at {due}"
        for job in JOBS:
            yield from (f"{job} has {n} records for {at}" for at, n in self._records(job).items() if n > 1)

    def _records(self, job):
        """How many stored runs stand for each second."""
        spans = [(int(run.scheduled_for.timestamp()), run.missed or 1) for run in self.owed if run.job == job]
        return Counter(at for first, count in spans for at in range(first, first + count))

    def _lost_occurrences(self):
        for job in JOBS:
            records = self._records(job)
            for at in range(min([*records, int(self.since) + 1]), int(self.until) + 1):
                if at not in records:
                    yield f"{job} has neither a run nor a record for {at}"

    def _lost_runs(self):
        tickets = Counter(run.args["ticket"] for run in self.runs.values() if run.kind == "enqueued")
        yield from (f"one enqueue made {count} runs" for count in tickets.values() if count > 1)
        for entry in self.journal.read("enqueued"):
            if entry.ticket not in tickets:
                yield f"run {entry.run} was enqueued and is not in the store"
        yield from (f"run {run} started and is not in the store" for run in self.of_run.keys() - self.runs.keys())
        for run in self.owed:
            if not self._ended_well(run):
                yield f"run {run.id} of {run.task} is {run.state} ({run.reason}) after {run.attempt} attempts"

    def _ended_well(self, run):
        if run.state == "succeeded":
            author = self._author(run)
            return author is not None and author.run == run.id and author.completed
        if run.state == "skipped":
            may_skip = JOBS.get(run.job, {"misfire": "all"}).get("misfire") != "all"
            return may_skip and run.reason in ("missed", "overlap") and not self.of_run.get(run.id)
        if run.task == "gather" and any(member.reason == "crashed" for member in self.children[run.parent]):
            return run.state == "failed"
        return run.reason == "crashed" and run.attempt >= 3

    def _author(self, run):
        return self.named.get((run.result[0] if run.task == "split" else run.result)["by"])

    def _broken_pipes(self):
        for source in [run for run in self.owed if run.task == "split"]:
            successors = grouped(self.children[source.id], lambda run: run.task)
            counts = {task: len(runs) for task, runs in successors.items()}
            if counts != ({"member": ELEMENTS, "gather": 1} if source.state == "succeeded" else {}):
                yield f"run {source.id} is {source.state}, with the successors {counts}"
            elif counts:
                results = [member.result for member in successors["member"]]
                given = [*zip(successors["member"], source.result, strict=True), (successors["gather"][0], results)]
                for run, value in given:
                    if any(attempt.given != value for attempt in self.of_run.get(run.id, ())):
                        yield f"run {run.id} of {run.task} was not given {value}"

    def _gathered_twice(self):
        """Like any run, a gathering run is attempted again only if its process met a fault."""
        for run in self.owed:
            for first, second in pairwise(self.of_run.get(run.id, ()) if run.task == "gather" else ()):
                troubles = [*self.frozen[first.pid], *self.cut_off[first.pid], *self.outages]
                troubles += [self.gone[first.pid]] if first.pid in self.gone else []
                if not any(trouble.since < second.at and trouble.at > first.at - LEASE for trouble in troubles):
                    yield f"the gathering run {run.id} was started again at {second.at}, with no cause"

    def _recoveries(self):
        """For each attempt that died with its process: the longest that its run waited on a reachable store."""
        for attempt in self.attempts:
            attempts = self.of_run[attempt.run]
            if attempt.died and not self._overtaken(attempt, attempt.until):
                resumed = next((other for other in attempts if other.at > attempt.at), None)
                if resumed is not None:  # if not, `_lost_runs` has its say
                    # A gap in the numbers is a process that claimed the run and was lost too, before it could start.
                    deaths = max(resumed.number - attempt.number, 1)
                    yield attempt, self._longest_reachable(attempt.until, resumed.at) / deaths

    def _longest_reachable(self, start, end):
        longest = 0
        for outage in sorted(self.outages, key=lambda outage: outage.since):
            if outage.at > start and outage.since < end:
                longest, start = max(longest, outage.since - start), outage.at
        return max(longest, end - start)

    def _slow_recoveries(self):
        for attempt, seconds in self._recoveries():
            if seconds > RECOVERY_SECONDS:
                yield f"run {attempt.run} of {attempt.task} took {seconds:.1f} s to resume after {attempt.until}"

    def _lost_checkpoints(self):
        for saved in self.journal.read("saved"):
            writer = self.named[saved.name]
            for later in self.of_run[writer.run]:
                if later.number > writer.number and (later.checkpoint or 0) < saved.step:
                    yield f"run {later.run} resumed from {later.checkpoint}, though step {saved.step} was saved"

    def _overlaps(self):
        exclusive = [job for job, policy in JOBS.items() if policy.get("overlap") != "allow"]
        groups = [(f"run {run}", 1, attempts) for run, attempts in self.of_run.items()]
        groups += [(f"job {job}", 1, [a for a in self.attempts if a.job == job]) for job in exclusive]
        groups += [("task limited", CONCURRENCY, [a for a in self.attempts if a.task == "limited"])]
        for what, limit, attempts in groups:
            going = []
            for attempt in attempts:
                going = [*(other for other in going if self._still_going(other, attempt.at)), attempt]
                if len(going) > limit:
                    excused = {other.name for other in going if self._may_outlive_claim(other, attempt.at)}
                    self.admitted |= excused
                    if len(going) - len(excused) > limit:
                        yield f"{what} had {len(going)} attempts going at {attempt.at}: {[a.name for a in going]}"

    def _still_going(self, attempt, at):
        """Of a death we know only that it came between the signal and our seeing it."""
        return attempt.until > at and not (attempt.died and self.gone[attempt.pid].since < at)

    def _may_outlive_claim(self, attempt, at):
        """Nothing can be stopped in a frozen process, and no thread in one that has lost the store."""
        troubles = [*self.frozen[attempt.pid], *([*self.cut_off[attempt.pid], *self.outages] if attempt.thread else [])]
        return any(trouble.since < at and trouble.at > attempt.at - LEASE / 4 for trouble in troubles)

    def _overtaken(self, attempt, at):
        return any(other.number > attempt.number and other.at < at for other in self.of_run[attempt.run])

    def _stale_writes(self):
        for saved in self.journal.read("saved"):
            if self._overtaken(writer := self.named[saved.name], saved.began):
                yield f"run {writer.run} accepted a checkpoint from attempt {writer.number}, which had been overtaken"
        for run in self.owed:
            if run.state == "succeeded" and (author := self._author(run)) and self._overtaken(author, float("inf")):
                yield f"run {run.id} has the result of attempt {author.number}, which had been overtaken"

    def _repeated_effects(self):
        rows = Counter(map(tuple, self.ledger))
        yield from (f"run {run} committed step {step} {n} times" for (run, step), n in rows.items() if n > 1)
        for run in self.owed:
            if run.task == "ledger" and run.state == "succeeded":
                yield from (f"run {run.id} lacks step {n}" for n in range(LEDGER_STEPS) if (run.id, n) not in rows)

    def _bad_exits(self):
        for entry in self.gone.values():
            if entry.signal == SIGTERM and entry.code != 0:
                yield f"instance {entry.process} answered SIGTERM with exit code {entry.code}"

    def _early_starts(self):
        for attempt in self.attempts:
            if attempt.at < attempt.due:
                yield f"run {attempt.run} started {attempt.due - attempt.at:.4f} s early"
