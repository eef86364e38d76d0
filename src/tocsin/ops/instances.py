"""Registering instances, renewing their leases and deleting them."""

from dataclasses import replace

from tocsin.model.definitions import Manifest
from tocsin.model.policy import load_policy
from tocsin.model.rows import GONE, InstanceRow, dumps
from tocsin.ops import jobs as job_ops
from tocsin.ops.declarations import manifest_key, manifest_of, reconcile
from tocsin.ops.transactions import TransactionRunner
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import instances, migrate, named_locks

# The named lock under which instances join, leave and are declared dead.
MEMBERSHIP = "roster"


def join(work: UnitOfWork, instance: InstanceRow, manifest: Manifest, *, starting: bool) -> InstanceRow:
    """Register an instance; again after a lapse or a change of its declarations. `starting` runs `run_on_start`."""
    named_locks.lock(work.db, MEMBERSHIP)
    work.now = work.db.now()
    if not instance.seq:
        seq = 1 + max((row.seq for row in instances.registered(work.db)), default=0)
        instance = replace(instance, seq=seq, started_at=work.now)
    instance = replace(instance, heartbeat_at=work.now, lapsed=0, format=migrate.LATEST)
    instances.put(work.db, instance)
    earlier = manifest_of(work, instance).jobs
    named_locks.put(work.db, manifest_key(instance.id), dumps(manifest))
    edited = earlier.keys() ^ manifest.jobs.keys() if earlier else ()
    reconcile(work, instance, manifest, edited)
    if starting and instance.plans:
        names = [name for name, job in manifest.jobs.items() if load_policy("{}", job.policy).run_on_start]
        work.lock_jobs(names)
        for name in names:
            here = instance.id if name in manifest.pinned and instance.works else None
            job_ops.run_at_start(work, work.jobs[name], reserved_for=here)
    return instance


def renew(transactions: TransactionRunner, instance: InstanceRow) -> int | None:
    """The store's time, or none if the instance has been given up and must join again."""
    return transactions.store.write(
        lambda db: now if instances.renew(db, instance, now := db.now()) else None, atomic=False
    )


def remove(work: UnitOfWork, instance: InstanceRow) -> None:
    """Delete an instance that owns no run. The caller holds `MEMBERSHIP`."""
    instances.remove(work.db, instance.id)
    named_locks.remove(work.db, manifest_key(instance.id))


def keep_as_gone(work: UnitOfWork, instance: InstanceRow) -> None:
    """As `remove`, for one that died: its row stays, to be shown. Those that are no longer shown go now."""
    for instance_id in instances.long_gone(work.db, work.now):
        instances.remove(work.db, instance_id)
    instances.put(work.db, replace(instance, lapsed=GONE))
    named_locks.remove(work.db, manifest_key(instance.id))
