"""Reads the facts that `rules.health` judges, and dismisses a warning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tocsin.errors import Conflict
from tocsin.model.facts import Facts, Incident
from tocsin.model.findings import Finding, is_problem
from tocsin.model.hosts import host_of
from tocsin.model.pauses import holds_on
from tocsin.model.records import Health
from tocsin.model.rows import DAY, FAILED, SKIPPED, JobRow, RunRow, loads
from tocsin.ops import differences, pauses, queries
from tocsin.ops.alerts import UNDELIVERED
from tocsin.ops.declarations import manifest_of
from tocsin.ops.reviews import up_to_date
from tocsin.ops.unit_of_work import UnitOfWork, reading
from tocsin.rules.health import UNSERVED_AFTER, is_unreviewed, judge
from tocsin.rules.job_health import CLOCK_SLACK
from tocsin.rules.review import OVERDUE_AFTER
from tocsin.rules.troubles import HAS_SKIPPED, KEEPS_SKIPPING, OVERRIDDEN, RETRYING
from tocsin.store import health as store
from tocsin.store import holds, instances, jobs, named_locks, runs
from tocsin.store.session import Session

LISTED = 100


class OwnReport(NamedTuple):
    """What this process's instance finds wrong with itself, which is newer than what it has stored."""

    instance_id: int | None = None
    findings: Sequence[Finding] = ()


def health(db: Session, own: OwnReport, job: str | None = None) -> Health:
    return judge(read_facts(db, own, job))


def without_store(cause: str, own: OwnReport) -> Health:
    problems = [Finding(cause, "store_unreachable"), *filter(is_problem, own.findings)]
    return Health(False, problems, [], [], [each for each in own.findings if not is_problem(each)])


def read_facts(db: Session, own: OwnReport, name: str | None = None) -> Facts:
    """With a job's `name`, only those that bear on it. It locks and writes nothing."""
    work = reading(db)
    now = work.now
    facts = Facts(now, instances.listing(db), only_job=name)
    facts.self_reports = {row.id: [Finding(*each[:3]) for each in loads(row.findings, [])] for row in facts.live}
    if own.instance_id is not None:
        facts.self_reports[own.instance_id] = [*own.findings]
    facts.all_paused, facts.holds = (pauses.kept(db) or [None])[0], holds.listing(db)
    facts.overdue = jobs.overdue(db, now - OVERDUE_AFTER, LISTED, name)
    suspended = store.suspended(db, facts.overdue, LISTED)
    facts.suspended = [run for run in suspended if work.policy(run.task, run.policy).overlap != "allow"]
    facts.jobs = up_to_date(db, lambda: _suspect_jobs(db, now)) if name is None else [queries.current_job(db, name)]
    facts.jobs_read_at = db.now() if any((job.cursor_at or 0) > now for job in facts.jobs) else now
    facts.waiting = store.waiting(db, now, name)
    facts.running = [(run, work.policy(run.task, run.policy)) for run in store.running_with_warn_after(db, name)]
    facts.incidents = _incidents(db, now, name)
    facts.undelivered = _undelivered_alerts(db)
    facts.differences = differences.stored(db)
    has_waited = any(now - each.since >= UNSERVED_AFTER for each in facts.waiting)
    if has_waited or any(job.is_local and is_unreviewed(job.review_at, now) for job in facts.jobs):
        facts.manifests = {row.id: manifest_of(work, row) for row in facts.live}
    return facts if name is None else _narrowed(work, facts, facts.jobs[0])


def _suspect_jobs(db: Session, now: int) -> list[JobRow]:
    found = jobs.troubled(db, now + CLOCK_SLACK, LISTED)
    # Two ranges, so that neither the skipping nor the overridden jobs crowd the others out.
    troubles = range(KEEPS_SKIPPING, OVERRIDDEN), range(OVERRIDDEN, 2**30)
    found += store.suspect_jobs(db, now, now - UNSERVED_AFTER, troubles, LISTED)
    return [*{job.name: job for job in found}.values()]


def _incidents(db: Session, now: int, job: str | None) -> list[Incident]:
    skipped = [HAS_SKIPPED | other for other in (0, RETRYING, OVERRIDDEN, RETRYING | OVERRIDDEN)]
    counts = dict(store.incidents(db, now - DAY, skipped, job, LISTED))
    return [Incident(run, counts[run.id]) for run in reversed(runs.finished(db, counts))]


def _undelivered_alerts(db: Session) -> list[RunRow]:
    found = runs.finished(db, [loads(value)[0] for value in named_locks.values(db, UNDELIVERED)])
    return [run for run in found if run.state == FAILED]  # retrying or pruning it ends the complaint


def _narrowed(work: UnitOfWork, facts: Facts, job: JobRow) -> Facts:
    policy = work.policy(job.task, job.policy)
    ours = holds_on(policy.queue, job.task, host_of(job.name, job.policy))
    return replace(
        facts,
        holds=[hold for hold in facts.holds if (hold.kind, hold.name) in ours],
        undelivered=[run for run in facts.undelivered if run.task in (policy.notify or ())],
        differences=[each for each in facts.differences if each.job == job.name],
    )


def dismiss(work: UnitOfWork, run_id: int, actor: str | None) -> RunRow:
    run = queries.run(work.db, run_id)
    if run.state not in (FAILED, SKIPPED):
        raise Conflict(f"run {run_id} has not failed or been skipped, so there is no warning about it to dismiss")
    if count := store.dismiss(work.db, run, work.now - DAY):
        work.add_audit(actor, "dismiss", run, f"with {count - 1:,} earlier" if count > 1 else None)
    return run
