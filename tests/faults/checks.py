"""The guarantees, as functions of the `Evidence` that yield a sentence for each violation.

Only what the harness did or measured excuses anything. What Tocsin says of itself never does.
"""

from collections import Counter
from itertools import pairwise
from math import inf
from signal import SIGKILL, SIGTERM

from tests.faults import silence, timing
from tests.faults.evidence import grouped, seconds
from tests.faults.workload import ELEMENTS, JOBS, LEASE, LEDGER_STEPS, LIMITS, PERIODS, SLOTS

DEATHS_TO_CRASH = 3
# A killer's first two deaths make it a suspect, and three beside other runs fail it. Others' faults can add some.
MOST_KILLS = 10
MOST_REPEATS = 4 * SLOTS
WIND_DOWN_SECONDS = 0.2 * LEASE  # between an instance's stopping its work and the end of its lease


def doubled_occurrences(seen):
    started = {(attempt.job, attempt.due, attempt.run) for attempt in seen.attempts if attempt.job}
    for (job, due), count in Counter((job, due) for job, due, _ in started).items():
        if count > 1:
            yield f"{count} runs of {job} were started for the occurrence at {due}"
    for job in JOBS:
        yield from (f"{job} has {n} records for {at}" for at, n in _records(seen, job).items() if n > 1)


def lost_first_occurrences(seen):
    """The jobs were there by the time that an instance first listed them."""
    for job in JOBS:
        if (first := min(_records(seen, job), default=0)) > _first_occurrence(seen, job):
            yield f"{job} was declared by {seen.began}, but its first record is for {first}"


def lost_occurrences(seen):
    for job in JOBS:
        records = _records(seen, job)
        for at in range(min(records, default=_first_occurrence(seen, job)), int(seen.until) + 1, PERIODS[job]):
            if at not in records:
                yield f"{job} has neither a run nor a record for {at}"


def lost_runs(seen):
    tickets = Counter(run.args["ticket"] for run in seen.runs.values() if run.kind == "enqueued")
    yield from (f"one enqueue made {count} runs" for count in tickets.values() if count > 1)
    for entry in seen.entries["enqueued"]:
        if entry.at < seen.until and entry.ticket not in tickets:
            yield f"run {entry.run} was enqueued and is not in the store"
    for run in {attempt.run for attempt in seen.attempts if attempt.at < seen.until} - seen.runs.keys():
        yield f"run {run} started and is not in the store"
    for run in seen.owed:
        if not _ended_well(seen, run):
            yield f"run {run.id} of {run.task} is {run.state} ({run.reason}) after {run.attempt} attempts"


def broken_pipes(seen):
    for source in [run for run in seen.owed if run.task == "split"]:
        successors = grouped(seen.children[source.id], lambda run: run.task)
        counts = {task: len(runs) for task, runs in successors.items()}
        if counts != ({"member": ELEMENTS, "gather": 1} if source.state == "succeeded" else {}):
            yield f"run {source.id} is {source.state}, with the successors {counts}"
        elif counts:
            results = [member.result for member in successors["member"]]
            given = [*zip(successors["member"], source.result, strict=True), (successors["gather"][0], results)]
            for run, value in given:
                if any(attempt.given != value for attempt in seen.of_run.get(run.id, ())):
                    yield f"run {run.id} of {run.task} was not given {value}"


def repeats_without_cause(seen):
    """A handler that has returned is called again only if its process met a fault.

    A process that froze between its claim and the call begins the earlier attempt last. Then the fault must be its own.
    """
    for attempts in seen.of_run.values():
        for first, second in pairwise(attempts):
            is_gone = seen.processes[first.pid].signalled < second.at
            pid, since = (first.pid, first.at) if first.number <= second.number else (second.pid, first.at - LEASE)
            if first.completed and not is_gone and not seen.may_have_lost_lease(pid, since, second.at):
                yield f"run {first.run} of {first.task} was started again at {second.at}, with no cause"


def lost_checkpoints(seen):
    for saved in seen.entries["saved"]:
        writer = seen.named[saved.name]
        for later in seen.of_run[writer.run]:
            if later.number > writer.number and (later.checkpoint or 0) < saved.step:
                yield f"run {later.run} resumed from {later.checkpoint}, though step {saved.step} was saved"


def crashes_without_deaths(seen):
    for run in seen.owed:
        if run.reason == "crashed" and len(lost := _lost_claims(seen, run)) < DEATHS_TO_CRASH:
            yield f"run {run.id} of {run.task} failed as crashed, but lost only {len(lost)} processes or leases"


def overlaps(seen):
    exclusive = [job for job, policy in JOBS.items() if policy.get("overlap") != "allow"]
    groups = [(f"run {run}", 1, attempts) for run, attempts in seen.of_run.items()]
    groups += [(f"job {job}", 1, [a for a in seen.attempts if a.job == job]) for job in exclusive]
    groups += [(f"task {task}", most, [a for a in seen.attempts if a.task == task]) for task, most in LIMITS.items()]
    for what, limit, attempts in groups:
        going = []
        for attempt in attempts:
            going = [*(other for other in going if other.until > attempt.at), attempt]
            if len(going) > limit:
                excused = {other.name for other in going if _may_outlive_claim(seen, other, attempt.at)}
                seen.admitted |= excused
                if len(going) - len(excused) > limit:
                    yield f"{what} had {len(going)} attempts going at {attempt.at}: {[a.name for a in going]}"


def stale_writes(seen):
    for saved in seen.entries["saved"]:
        if seen.is_overtaken(writer := seen.named[saved.name], saved.began):
            yield f"run {writer.run} accepted a checkpoint from attempt {writer.number}, which had been overtaken"
    for run in seen.owed:
        if run.state == "succeeded" and (author := _author(seen, run)) and seen.is_overtaken(author, inf):
            yield f"run {run.id} has the result of attempt {author.number}, which had been overtaken"


def repeated_effects(seen):
    rows = Counter(map(tuple, seen.ledger))
    yield from (f"run {run} committed step {step} {n} times" for (run, step), n in rows.items() if n > 1)
    for run in seen.owed:
        if run.task == "ledger" and run.state == "succeeded":
            yield from (f"run {run.id} lacks step {n}" for n in range(LEDGER_STEPS) if (run.id, n) not in rows)


def repeated_steps(seen):
    """A step whose result a handler has been given is stored. Only a process that has lost the run may begin it."""
    returns = grouped(seen.entries["step returned"], lambda entry: (entry.run, entry.step))
    for (run, step), entries in returns.items():
        if len({entry.value for entry in entries}) > 1:
            yield f"run {run} was given several results of its step {step}"
    for entry in seen.entries["step began"]:
        is_late = any(other.at < entry.at for other in returns.get((entry.run, entry.step), ()))
        if is_late and not seen.may_have_lost_lease(entry.pid, entry.since, entry.at):
            yield f"run {entry.run} began its step {entry.step} again at {entry.at}, though it was stored"


def broken_sagas(seen):
    for run in [run for run in seen.owed if run.task == "saga" and run.state == "succeeded"]:
        if run.result["messages"] != [run.args["ticket"]]:
            yield f"run {run.id} received {run.result['messages']}, where one message was sent"
        if (booked := sorted(step for booker, step in seen.ledger if booker == run.id)) != [0, 1]:
            yield f"run {run.id} has the effects {booked} of its two transactional steps"


def bad_exits(seen):
    for pid, process in seen.processes.items():
        if process.gone < inf and process.code != {SIGTERM: 0, SIGKILL: -SIGKILL}.get(process.signal):
            yield f"instance {pid} ended with code {process.code} after the signal {process.signal}"


def idle_survivors(seen):
    """After the last fault each host is given a run that only it can take."""
    for run in seen.owed:
        if run.task.startswith("roll_call") and run.state != "succeeded":
            yield f"the instance that has {run.task} no longer works"


def early_starts(seen):
    for attempt in seen.attempts:
        if attempt.at < attempt.due:
            yield f"run {attempt.run} started {attempt.due - attempt.at:.4f} s early"


def too_many_repeats(seen):
    for pid, count in _repeats(seen).items():
        if count > MOST_REPEATS:
            yield f"the death of instance {pid} repeated {count} runs, with {SLOTS} slots"


def victims_of_killers(seen):
    """Two deaths make suspects of a killer and of the runs beside it. From then on they must be kept apart."""
    for run in seen.owed:
        if run.task == "killer":
            if (kills := sum(process.killed_by == run.id for process in seen.processes.values())) > MOST_KILLS:
                yield f"run {run.id} was let kill {kills} instances"
        elif run.reason == "crashed":
            later = _lost_claims(seen, run)[DEATHS_TO_CRASH - 1 :]
            if later and all(claim.died and seen.processes[claim.pid].killed_by for claim in later):
                yield f"run {run.id} of {run.task} failed as crashed, for another run's kills"


CHECKS = {
    "G1": [doubled_occurrences],
    "G2": [lost_first_occurrences, lost_occurrences, lost_runs, broken_pipes, broken_sagas, repeats_without_cause],
    "G3": [lost_checkpoints, repeated_steps, crashes_without_deaths, timing.slow_recoveries],
    "G4": [overlaps],
    "G5": [stale_writes, repeated_effects],
    "G6": [bad_exits, idle_survivors],
    "G7": [early_starts],
    "G8": [too_many_repeats, timing.held_outcomes],
    "G9": [victims_of_killers, timing.late_starts],
    "G10": [silence.silent_delays, silence.lasting_problems],
}


def violations(seen):
    return [f"{name}: {problem}" for name, checks in CHECKS.items() for check in checks for problem in check(seen)]


def figures(seen):
    return {
        "drops that met a write": len(seen.entries["dropped"]),
        "runs": len(seen.owed),
        "attempts": len(seen.attempts),
        "of them by 1.0": sum(not seen.processes[attempt.pid].is_current for attempt in seen.attempts),
        "fan-outs gathered": sum(run.task == "gather" and run.state == "succeeded" for run in seen.owed),
        "sagas finished": sum(run.task == "saga" and run.state == "succeeded" for run in seen.owed),
        "attempts cut short by a death": sum(attempt.died for attempt in seen.attempts),
        "attempts that outlived their claim, as G4 admits": len(seen.admitted),
        "killers failed as crashed": sum(run.reason == "crashed" and run.task == "killer" for run in seen.owed),
        "other runs failed as crashed": sum(run.reason == "crashed" and run.task != "killer" for run in seen.owed),
        "most runs repeated by one death": max(_repeats(seen).values(), default=0),
    }


def _first_occurrence(seen, job):
    return (int(seen.began) // PERIODS[job] + 1) * PERIODS[job]


def _records(seen, job):
    """How many stored runs stand for each occurrence."""
    spans = [(int(run.scheduled_for.timestamp()), run.missed or 1) for run in seen.owed if run.job == job]
    return Counter(first + n * PERIODS[job] for first, count in spans for n in range(count))


def _ended_well(seen, run):
    if run.state == "succeeded" and run.task == "saga":
        return True  # `broken_sagas` judges it
    if run.state == "succeeded":
        author = _author(seen, run)
        return author is not None and author.run == run.id and author.completed
    if run.state == "skipped":
        may_skip = JOBS.get(run.job, {"misfire": "all"}).get("misfire") != "all"
        return may_skip and run.reason in ("missed", "overlap") and not seen.of_run.get(run.id)
    if run.task in ("gather", "saga") and any(
        member.reason == "crashed" for member in seen.children[run.parent or run.id]
    ):
        return run.state == "failed"
    return run.reason == "crashed"  # which has checks of its own


def _author(seen, run):
    return seen.named.get((run.result[0] if run.task == "split" else run.result)["by"])


def _lost_claims(seen, run):
    """Those since its last checkpoint that a fault may have taken from it, oldest first."""
    writers = [seen.named[saved.name] for saved in seen.entries["saved"]]
    first = max((writer.number for writer in writers if writer.run == run.id), default=0)
    lost = [claim for claim in seen.claims[run.id] if claim.is_lost and claim.number >= first]
    return sorted(lost, key=lambda claim: claim.since)


def _may_outlive_claim(seen, attempt, at):
    """No thread can be stopped when the lease is lost, and nothing at all in a process that is not running."""
    paused = seen.processes[attempt.pid].paused & seen.span(attempt.at, at)
    is_stoppable = not attempt.thread and seconds(paused) < min(WIND_DOWN_SECONDS, at - attempt.at) / 2
    return not is_stoppable and seen.may_have_lost_lease(attempt.pid, attempt.at, at)


def _repeats(seen):
    """By process of the current code: the runs that it had started and still held when it died."""
    claims = [claim for claims in seen.claims.values() for claim in claims if claim.died and claim.attempts]
    return Counter(claim.pid for claim in claims if seen.processes[claim.pid].is_current)
