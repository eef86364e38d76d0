"""The alerts that come from watching: `health.degraded`, `health.restored` and `run.slow`."""

from collections.abc import Sequence

from tocsin._util.digests import digest
from tocsin._util.times import format_duration
from tocsin.model.facts import Facts
from tocsin.model.findings import Finding
from tocsin.model.policy import Policy
from tocsin.model.records import Alert
from tocsin.model.rows import SECOND, RunRow, dumps, loads
from tocsin.ops import alerts
from tocsin.ops.health import OwnReport, read_facts
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork
from tocsin.rules.health import judge
from tocsin.store import named_locks, queue
from tocsin.store.session import Session

INTERVAL = 30 * SECOND
# Other findings have an event of their own, or are what somebody asked for.
WATCHED = (
    "no_worker",
    "no_planner",
    "service_failing",
    "service_stuck",
    "slots_stuck",
    "loop_stopped",
    "cannot_start_handlers",
    "clock_set_back",
    "job_skipping",
    "run_hung",
    "declarations_differ",
    "bad_declaration",
    "ping_failed",
)


def _mark(targets: Sequence[str]) -> str:
    """Instances with the same targets take turns. Its value is when one last looked, and what it found."""
    return f"monitor:{digest(dumps(sorted(targets)))}"


def read_if_due(db: Session, targets: Sequence[str]) -> tuple[str | None, Facts] | None:
    """The facts, with the mark as it was before them."""
    last = named_locks.get(db, _mark(targets)) if targets else None
    if not targets or abs(db.now() - loads(last, {}).get("at", 0)) < INTERVAL:
        return None
    return last, read_facts(db, OwnReport())


def tell(work: UnitOfWork, last: str | None, facts: Facts) -> None:
    """One alert for each code that has a new subject, and one when it has none left."""
    named_locks.lock(work.db, mark := _mark(work.options.notify))
    if named_locks.get(work.db, mark) != last or not facts.live:  # another was quicker, or the store was away
        return
    health = judge(facts)
    told: dict[str, list[str | None]] = loads(last, {}).get("found", {})
    found: dict[str, list[Finding]] = {}
    for finding in (*health.problems, *health.warnings):
        if finding.code in WATCHED:
            found.setdefault(finding.code, []).append(finding)
    for code in sorted(found.keys() | told.keys()):
        if new := [finding for finding in found.get(code, ()) if finding.subject not in told.get(code, ())]:
            for target in alerts.scheduler_targets(work, "health.degraded"):
                alerts.fold(work, target, _alert(work, "health.degraded", code, new[0], len(new)))
        elif code not in found:
            for target in alerts.scheduler_targets(work, "health.restored"):
                recovery = _alert(work, "health.restored", code, f"health no longer finds {code}", 1)
                alerts.send_recovery(work, target, recovery, ["health.degraded"])
    subjects = {code: [finding.subject for finding in findings] for code, findings in found.items()}
    named_locks.put(work.db, mark, dumps({"at": facts.now, "found": subjects}))


def _alert(work: UnitOfWork, event: str, code: str, text: str, count: int) -> Alert:
    return Alert(event, None, code, None, str(text), count, key=f"health:{code}", url=alerts.link(work, "/"))


def tell_slow(work: UnitOfWork, slow: Sequence[tuple[RunRow, Policy]]) -> set[int]:
    """Once for each run. Returns the ids of those that another transaction holds, which have to wait."""
    busy = work.lock_free_jobs(run.job for run, _ in slow if run.job)
    work.track(queue.lock(work.db, {run.id for run, _ in slow if not run.job}, skip_locked=True))
    for claimed, policy in slow:
        run = work.runs.get(claimed.id)
        if run and run.token == claimed.token and policy.warn_after and not run.notes.get("told_slow"):
            run.note(told_slow=True)
            text = f"still going after {format_duration(policy.warn_after)}"
            work.events.append(PendingEvent("run.slow", run.job, run, text))
    return {run.id for run, _ in slow if run.job in busy or run.id not in work.runs}
