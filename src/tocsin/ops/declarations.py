"""Makes the stored tasks and declared jobs follow what the live instances declare."""

from collections.abc import Collection

from tocsin.model.definitions import Definition, Manifest
from tocsin.model.overrides import declaration_of, overrides_of
from tocsin.model.policy import load_policy
from tocsin.model.rows import InstanceRow, JobRow, TaskRow
from tocsin.ops import differences, pools, retiring, secrets
from tocsin.ops import jobs as job_ops
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.store import instances, jobs, named_locks, queue, throttling
from tocsin.store import tasks as task_store
from tocsin.store.session import Session


def manifest_key(instance_id: int) -> str:
    return f"manifest:{instance_id}"


def manifest_of(work: UnitOfWork, instance: InstanceRow) -> Manifest:
    try:
        return Manifest.read(named_locks.get(work.db, manifest_key(instance.id)) or "")
    except (ValueError, TypeError, AttributeError, LookupError):
        return Manifest({}, {}, [], [])


def live_manifests(work: UnitOfWork) -> list[tuple[InstanceRow, Manifest]]:
    """In the order of starting."""
    if work.manifests is None:
        live = [row for row in instances.registered(work.db) if row.is_live(work.now)]
        work.manifests = [(instance, manifest_of(work, instance)) for instance in live]
    return work.manifests


def publish_missing(work: UnitOfWork, program: str, manifest: Manifest) -> None:
    """For a program that has not started: store those of its tasks and jobs that are missing, and change none."""
    missing = manifest.jobs.keys() - jobs.existing(work.db, manifest.jobs.keys())
    work.load_tasks(manifest.tasks.keys())
    _publish(work, {name: task for name, task in manifest.tasks.items() if work.task(name) is None})
    secrets.remember(work.db, [(name, task[0]) for name, task in manifest.tasks.items()])
    pools.publish(work, manifest.pools, replace=False)
    job_ops.lock_for(work, [manifest.jobs[name] for name in missing])
    for name in sorted(missing - work.jobs.keys()):
        job_ops.define(work, manifest.jobs[name], program)


def reconcile(
    work: UnitOfWork, joining: InstanceRow | None = None, fresh: Manifest | None = None, edited: Collection[str] = ()
) -> None:
    """Make the store say what the live instances declare; the one that started last wins.

    `fresh` is the manifest of the instance that is `joining`, if one is. A job that the newest
    planner of its program leaves out is marked `omitted`, and retired once no live instance declares it.
    `edited` are the jobs that a reload has just added or removed, for which this instance counts as the newest.
    """
    work.manifests = None
    tasks: dict[str, tuple[str, str]] = {}
    winners: dict[str, tuple[Definition, str]] = {}
    for instance, manifest in live_manifests(work):
        tasks |= manifest.tasks
        winners |= {name: (definition, instance.program) for name, definition in manifest.jobs.items()}
    _publish(work, tasks)
    pools.publish(
        work, {n: limits for _, each in live_manifests(work) for n, limits in each.pools.items()}, replace=True
    )

    stored = {job.name: job for job in jobs.declared(work.db)}
    own = fresh.jobs if fresh else {}
    changed = [
        name
        for name, (definition, program) in winners.items()
        if _must_define(stored.get(name), definition, program, is_joining=name in own)
    ]
    live = live_manifests(work)
    omitted = retiring.omissions(stored, live, joining, own, edited)
    dead = [row for row in instances.registered(work.db) if not row.is_live(work.now)]
    died_on = {name: row.host for row in dead for name in manifest_of(work, row).jobs}
    flagged = [n for n, flag in omitted.items() if retiring.is_outdated(stored[n], flag, n in winners, died_on.get(n))]
    differences.update(work.db, work.now, live, [name for name, flag in omitted.items() if flag])
    if joining is not None and not edited:
        retiring.warn_of_clash(joining, [name for name in flagged if omitted[name] > stored[name].omitted], live)
    job_ops.lock_for(work, [winners[name][0] for name in changed])
    work.lock_jobs(flagged)
    for name in changed:
        job = job_ops.define(work, *winners[name])
        if name in work.new_jobs and not job.is_local and len(changed) > job_ops.PLANNED_INLINE:
            work.defer_review(job)
    for job in [
        work.jobs[name] for name in dict.fromkeys((*changed, *flagged)) if name in omitted and name in work.jobs
    ]:
        name = job.name
        retiring.settle(work, job, omitted[name], name in winners, died_on.get(name), live, is_edited=name in edited)


def are_in_force(db: Session, instance: InstanceRow, manifest: Manifest) -> bool:
    """Whether `reconcile` would change nothing as this instance, the only one, joined and left."""
    stored, own = {job.name: job for job in jobs.declared(db)}, manifest.jobs
    omitted = retiring.omissions(stored, [(instance, manifest)], instance, own, ())
    tasks = {row.name: (row.args_schema, row.policy) for row in task_store.published(db, manifest.tasks.keys())}
    return (
        tasks == manifest.tasks
        and pools.are_published(db, manifest.pools)
        and not any(_must_define(stored.get(name), job, instance.program, is_joining=True) for name, job in own.items())
        and not any(
            flag or retiring.is_outdated(stored[name], flag, name in own, None) for name, flag in omitted.items()
        )
    )


def _must_define(job: JobRow | None, definition: Definition, program: str, *, is_joining: bool) -> bool:
    """`is_joining` is whether the instance that is joining declares it."""
    return bool(
        job is None
        or (declaration_of(job), job.program) != (definition, program)
        or overrides_of(job)  # its task may have changed under them
        or job.state == "retired"
        # What a callable does may have changed under the same name, and a parked job deserves another try.
        or (is_joining and (job.is_local or (job.state == "disabled" and job.reason)))
    )


def _publish(work: UnitOfWork, tasks: dict[str, tuple[str, str]]) -> None:
    work.load_tasks(tasks.keys())
    differ = [
        name for name, task in tasks.items() if not (row := work.task(name)) or (row.args_schema, row.policy) != task
    ]
    before = {row.name: row for row in task_store.lock(work.db, differ)}
    secrets.remember(
        work.db, [(row.name, row.args_schema) for row in before.values()] + [(n, tasks[n][0]) for n in differ]
    )
    old_queues = {name: work.policy(name, None).queue for name in differ}
    rows = []
    for name in sorted(differ):
        policy, was_limited = load_policy(tasks[name][1]), name in before and before[name].limited
        require_finished(work, policy.beyond_release_1_0, f"task {name!r}")
        # Release 1.0 claims a run that has a bucket only while its task has this flag.
        rows.append(
            TaskRow(name, *tasks[name], int(policy.limited or (was_limited and not work.is_migration_finished)))
        )
        if policy.queue != old_queues[name]:
            queue.move_planned(work.db, name, old_queues[name], policy.queue)
        if was_limited or policy.queue != old_queues[name]:
            throttling.unthrottle(work.db, name)  # to be tried against the new limits
            work.topics.add("work")
    task_store.publish(work.db, rows)
    work.cache_tasks(rows)
