"""Telling of an instance that died, and forgetting a host that will not return."""

from tocsin.errors import Conflict, NotFound, unknown
from tocsin.model.hosts import host_of, on_host
from tocsin.model.records import Alert
from tocsin.model.rows import CANCELLED, GONE, RUNNING, UNFINISHED, InstanceRow
from tocsin.ops import alerts, holds
from tocsin.ops import jobs as job_ops
from tocsin.ops.declarations import live_manifests, manifest_key, manifest_of
from tocsin.ops.instances import MEMBERSHIP
from tocsin.ops.retiring import listed
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork
from tocsin.store import holds as hold_store
from tocsin.store import instances, jobs, named_locks


def tell_gone(work: UnitOfWork, dead: InstanceRow) -> None:
    """The alert names the jobs that only it declared, and each of those will tell of its next success."""
    live = [manifest for _, manifest in live_manifests(work)]
    left = sorted(set(manifest_of(work, dead).jobs).difference(*(manifest.jobs for manifest in live)))
    cause = f"; no live instance declares {listed(left)}" if left else ""
    work.events.append(PendingEvent("instance.gone", text=f"{dead.program} on {dead.host}{cause}"))
    # Whichever instance notices, the same targets hear of it.
    targets = sorted({target for manifest in live for target in manifest.told_of_deaths})
    work.lock_jobs(left if targets else ())
    stranded = [job for name in left if (job := work.jobs.get(name)) and job.state == "active"]
    is_news = any(not job.notes.get("alerted") for job in stranded)
    host, text = dead.host_name, f"the instance {dead.program} on {dead.host} is gone{cause}"
    task, url = on_host(dead.program, host), alerts.link(work, "/instances")
    for target in targets:
        alert = Alert("instance.gone", None, task, None, text, 1, key=f"host:{host}", host=host, url=url)
        alerts.fold(work, target, alert, at_once=is_news)
    for job in stranded if targets else ():
        job.note(alerted=True)


def forget(work: UnitOfWork, host: str, actor: str | None) -> list[str]:
    """Returns the names of the jobs that it retired."""
    named_locks.lock(work.db, MEMBERSHIP)
    work.now, everywhere, declared = work.db.now(), instances.listing(work.db), jobs.declared(work.db)
    known = {row.host_name for row in everywhere} | {host_of(job.name, job.policy) or "" for job in declared}
    known |= {hold.name for hold in hold_store.listing(work.db) if hold.kind == "host"}
    if host not in known:
        raise NotFound(unknown("host", host, known - {""}))
    there = [row for row in everywhere if row.host_name == host]
    for row in there:
        if row.is_live(work.now):
            raise Conflict(f"the host {host!r} is not gone: stop the instance {row.program!r} on {row.host} first")
    for row in there:
        if row.lapsed == GONE:
            instances.remove(work.db, row.id)
        named_locks.remove(work.db, manifest_key(row.id))  # so that its death, once noticed, names no job
    names = sorted(job.name for job in declared if host_of(job.name, job.policy) == host)
    work.lock_jobs(names)
    retired = []
    for job in [work.jobs[name] for name in names if name in work.jobs]:
        if job.state != "retired":
            job_ops.retire(work, job, "its host was forgotten", actor=actor)
            retired.append(job.name)
        for run in work.all_runs_of(job):  # no other host may take them
            if run.state == RUNNING:
                run.cancelling = 1
            elif run.state in UNFINISHED:
                run.end(CANCELLED, "its host was forgotten", work.now)
    holds.resume(work, "host", host, actor)
    if retired or there:
        work.add_audit(actor, "forget", None, f"host {host}")
    return retired
