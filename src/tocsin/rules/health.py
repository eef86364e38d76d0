"""The one rule for what is wrong (G10). Every front, and the monitor that raises alerts, goes by it.

To add a finding: give it a code in `model.findings`, add what it needs to `Facts` and read that in `ops.health`, write
a check here or in `job_health`, and describe it in `docs/troubleshooting.md`.
"""

from collections.abc import Callable, Iterable, Iterator
from shlex import quote

from tocsin._util.times import in_utc
from tocsin._util.wording import counted
from tocsin.model.conversions import instance_record
from tocsin.model.facts import Facts, Waiting
from tocsin.model.findings import PROBLEMS, WARNINGS, Finding, is_problem
from tocsin.model.pauses import RESTORED, Terms, holds_on
from tocsin.model.queues import slots_for
from tocsin.model.records import Health
from tocsin.model.rows import HOUR, MINUTE, InstanceRow, loads
from tocsin.rules import job_health
from tocsin.rules.review import OVERDUE_AFTER

# Work may wait this long for an instance that can do it, as it does during a restart or a deploy.
UNSERVED_AFTER = MINUTE
GONE_WARNS_FOR = HOUR
DIFFERENT_AFTER = 15 * MINUTE
_ORDER = {code: place for place, code in enumerate((*PROBLEMS, *WARNINGS))}


def judge(facts: Facts) -> Health:
    findings = [finding for check in _CHECKS for finding in check(facts)]
    findings.sort(key=lambda finding: _ORDER.get(finding.code, len(_ORDER)))
    problems, warnings = [*filter(is_problem, findings)], [each for each in findings if not is_problem(each)]
    instances = [instance_record(row, facts.now) for row in facts.instances]
    return Health(not problems, problems, instances, facts.overdue, warnings)


def _instances(facts: Facts) -> Iterator[Finding]:
    if not facts.live:
        yield Finding("no instance is live", "no_instance")
    for row in facts.instances if facts.only_job is None else ():
        if row.seq and not row.is_live(facts.now) and facts.now - row.heartbeat_at - row.lease < GONE_WARNS_FOR:
            text = f"{_named(row)} died, and was last seen at {in_utc(row.heartbeat_at)}: its log may say why"
            yield Finding(text, "instance_gone", row.host_name)
        for own in facts.self_reports.get(row.id, ()):
            yield Finding(f"{_named(row)}: {own}", own.code, own.subject or row.host_name)


def _named(row: InstanceRow) -> str:
    return f"the instance {row.program!r} on {row.host}"


def _backlog(facts: Facts) -> Iterator[Finding]:
    paused = {(hold.kind, hold.name) for hold in facts.holds}
    behind: dict[str, list[Waiting]] = {}
    for each in facts.waiting if facts.live else ():
        if facts.now - each.since < UNSERVED_AFTER or paused & holds_on(each.queue, each.task, each.host):
            continue
        workers = [row for row in facts.live if row.works and each.host in (None, row.host_name)]
        takers = [row for row in workers if each.task in facts.manifests[row.id].takes]
        able = [row for row in takers if slots_for(loads(row.queues), each.queue)]
        waits = f"{counted(each.runs, 'run')} of the task {each.task!r} cannot start, due since {in_utc(each.since)}"
        if each.host and not takers:
            advice = f"start one there, or `tocsin forget {quote(each.host)}` if it is gone for good"
            yield Finding(f"{waits}: no live worker on {each.host} can take it, so {advice}", "no_worker", each.host)
        elif takers and not able:
            advice = f"start one with `--queues {quote(each.queue)}`"
            which = f"on {each.host}" if each.host else "that has this task"
            text = f"{waits}: no live worker {which} serves the queue {each.queue!r}, so {advice}"
            yield Finding(text, "no_worker", each.host or each.queue)
        elif not able:
            cause = "no live worker has this task, so start a program that registers it, or cancel the runs"
            cause = cause if workers else "no live instance works, so start one without `--only plan`"
            yield Finding(f"{waits}: {cause}", "no_worker", each.task)
        elif facts.now - each.since > OVERDUE_AFTER and any(("host", row.host_name) not in paused for row in able):
            behind.setdefault(each.queue, []).append(each)
    for name, tasks in behind.items():
        oldest = min(tasks, key=lambda each: each.since)
        runs = counted(sum(each.runs for each in tasks), "run")
        text = (
            f"the queue {name!r} is behind by {runs}, and {oldest.task!r} has been "
            f"due since {in_utc(oldest.since)}: add slots or workers, raise its limit, or look for runs that hang"
        )
        yield Finding(text, "backlog_old", name)


def _planning(facts: Facts) -> Iterator[Finding]:
    planners = [row for row in facts.live if row.plans]
    stale = [job for job in facts.jobs if job.state == "active" and is_unreviewed(job.review_at, facts.now)]
    if stale and facts.live and not planners:
        text = f"no live instance plans, so jobs such as {stale[0].name!r} get no runs: start one without `--only work`"
        yield Finding(text, "no_planner")
    for job in stale if planners else ():
        if job.is_local and not any(job.name in facts.manifests[row.id].jobs for row in planners):
            text = f"job {job.name!r} gets no runs, as only the program {job.program!r} can plan it: start that program"
            yield Finding(text, "no_planner", job.name)


def is_unreviewed(review_at: int | None, now: int) -> bool:
    return review_at is not None and now - review_at >= UNSERVED_AFTER


def _pauses(facts: Facts) -> Iterator[Finding]:
    if facts.all_paused:
        yield Finding(f"{facts.all_paused}: `tocsin resume --all` lifts that", "all_paused")
    for hold in facts.holds:
        if (hold.kind, hold.name) == RESTORED:
            held = f"the store was restored {hold.reason}, and starts no run"
            yield Finding(f"{held}: `tocsin resume --all` lifts that", "store_paused")
            continue
        since = f"since {in_utc(hold.since)}" + (f", by {hold.actor}" if hold.actor else "")
        since = Terms(None, hold.reason, hold.ends_at).after(since)
        advice = f"`tocsin resume --{hold.kind} {quote(hold.name)}` lifts that"
        yield Finding(f"the {hold.kind} {hold.name!r} is paused, {since}: {advice}", f"{hold.kind}_paused", hold.name)


def _differences(facts: Facts) -> Iterator[Finding]:
    hosts = {row.id: row.host for row in facts.live}
    for job, since, versions in facts.differences:
        sides = [side for ids in versions if (side := ", ".join(hosts[id] for id in ids if id in hosts))]
        if len(sides) > 1 and facts.now - since > DIFFERENT_AFTER:
            text = f"job {job!r} has been declared differently on {' and on '.join(sides)} since {in_utc(since)}"
            yield Finding(f"{text}: give them the same code and files", "declarations_differ", job)


def _undelivered(facts: Facts) -> Iterator[Finding]:
    for run in facts.undelivered:
        advice = "mend that" if run.args is None else f"mend that, then `tocsin retry {run.id}`"
        text = f"an alert to {run.task} failed (run {run.id}): {run.reason}; {advice}"
        yield Finding(text, "alert_undelivered", run.task)


_CHECKS: list[Callable[[Facts], Iterable[Finding]]] = [
    _instances,
    _backlog,
    _planning,
    _pauses,
    _differences,
    _undelivered,
    job_health.overdue,
    job_health.troubled,
    job_health.incidents,
    job_health.slow_runs,
]
