"""What becomes of an instance's runs and declarations when it leaves or dies (G3)."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tocsin._util.times import micros
from tocsin.errors import TocsinError
from tocsin.model.definitions import Manifest
from tocsin.model.policy import Policy, load_policy
from tocsin.model.rows import CANCELLED, GONE, RUNNING, InstanceRow, RunRow
from tocsin.ops import declarations, hosts
from tocsin.ops.finish import conclude
from tocsin.ops.instances import MEMBERSHIP, keep_as_gone, remove
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.crashes import Company, is_suspect
from tocsin.rules.outcomes import Outcome
from tocsin.store import instances, migrate, named_locks, queue
from tocsin.store.session import Session

BATCH = 1000


class Survey(NamedTuple):
    now: int
    instances: list[InstanceRow]
    next_timeout: int | None  # of a wait for input, a run's `expires` or a paused queue, task or host
    orphan_owners: set[int]  # owners of runs that are not registered instances
    is_migration_finished: bool


def survey(db: Session) -> Survey:
    is_finished = migrate.is_finished(db.conn)  # raises if a newer release has shut this one out
    owners, next_timeout = queue.owners(db), queue.next_timeout(db)
    # The time before the heartbeats, so that a slow reply makes nobody look dead.
    now, registered = db.now(), instances.registered(db)
    return Survey(now, registered, next_timeout, owners.difference(row.id for row in registered), is_finished)


def register_orphan_owner(work: UnitOfWork, instance_id: int, lease: int) -> None:
    """For an owner whose claim landed after it had left or was gone. It has one lease to come back."""
    if not named_locks.try_lock(work.db, MEMBERSHIP):
        return
    known = instances.lock(work.db, instance_id)
    if (known is None or known.lapsed == GONE) and queue.owned_by(work.db, instance_id):
        now = work.db.now()
        row = known or InstanceRow(instance_id, 0, "unknown", "unknown", 0, 0, 0, now, now, lease, lease)
        instances.put(work.db, replace(row, heartbeat_at=now, lapsed=1, format=row.format if known else migrate.LATEST))


def recover(work: UnitOfWork, instance_id: int, watched_for: int, after: int = 0) -> int | None:
    """Take back each run whose lease has run out. Of the owner's silence, no more than `watched_for` counts.

    It looks at a batch of the runs with ids above `after`, and returns the last of them if there may be more.
    Recovery does not wait for an instance that is slow or frozen as it joins or leaves: the next look does the rest.
    """
    has_membership = named_locks.try_lock(work.db, MEMBERSHIP)
    # With this lock held the owner cannot renew, so what has lapsed stays lapsed until we commit.
    instance = instances.lock(work.db, instance_id, skip_locked=True)
    if instance is None or instance.lapsed == GONE:
        return None
    work.now = work.db.now()
    if instance.heartbeat_at > work.now:  # the clock was set back: count its lease from here
        instance.heartbeat_at = work.now
        instances.put(work.db, instance)
        return None
    silence = min(work.now - instance.heartbeat_at, watched_for)
    if silence <= instance.shortest_lease:
        return None
    is_later_look = bool(instance.lapsed)
    if has_membership and silence > instance.lease and not instance.lapsed:
        instance.lapsed = 1
        instances.put(work.db, instance)
        declarations.reconcile(work)
        hosts.tell_gone(work, instance)
    ids = queue.ids_owned_after(work.db, instance.id, after, BATCH)
    owned = queue.get(work.db, ids)
    busy = work.lock_free_jobs(run.job for run in owned if run.job)  # the next look comes back for these
    running = Counter(is_suspect(run) for run in owned if run.state == RUNNING)
    running[False] += is_later_look  # an earlier one may have taken back the runs that were beside these
    manifest, keeps_some = declarations.manifest_of(work, instance), bool(busy)
    for run in _lock_owned(work, instance, [run for run in owned if run.job not in busy]):
        policy = _policy(work, manifest, run)
        if run.state != RUNNING:
            if instance.lapsed:
                _release(work, run)
        elif silence > (micros(policy.lease) if policy.lease else instance.lease):
            _resume(work, run, policy, running)
        else:
            keeps_some = True
    if len(ids) == BATCH:
        return ids[-1]
    if has_membership and instance.lapsed and not keeps_some and not after:
        # One with no `seq` only stood in for an owner that was not known.
        (keep_as_gone if instance.seq else remove)(work, instance)
    return None


def _resume(work: UnitOfWork, run: RunRow, policy: Policy, running: Counter[bool]) -> None:
    """`running` counts what its instance was running, by whether each was a suspect."""
    company: Company = "suspects" if running[True] > 1 else "bystanders" if running[False] else "none"
    if not work.is_migration_finished:  # release 1.0 would never claim a run that is marked as a suspect
        company = "none"
    conclude(work, run, Outcome("died", company=company), policy, work.now)
    if run.bucket is None and is_suspect(run) and work.is_migration_finished:
        run.bucket = ""  # so that it goes to the claim that counts limits


def leave(work: UnitOfWork, instance: InstanceRow) -> None:
    """A clean exit. Any run that the instance still owns is one whose claim it never heard the reply to."""
    named_locks.lock(work.db, MEMBERSHIP)
    remove(work, instance)
    declarations.reconcile(work)
    for run in _lock_owned(work, instance, queue.owned_by(work.db, instance.id)):
        if run.state == RUNNING:
            conclude(work, run, Outcome("unstarted"), load_policy("{}"), work.now)
        else:
            _release(work, run)


def _lock_owned(work: UnitOfWork, instance: InstanceRow, owned: list[RunRow]) -> list[RunRow]:
    work.lock_runs(owned)
    return [run for run in work.runs.values() if run.owner == instance.id]


def _policy(work: UnitOfWork, manifest: Manifest, run: RunRow) -> Policy:
    """As the owner understood it, which may differ from what a newer instance has published."""
    try:
        return load_policy(manifest.tasks[run.task][1], run.policy)
    except (KeyError, TocsinError):
        return work.policy(run.task, run.policy)


def _release(work: UnitOfWork, run: RunRow) -> None:
    run.owner = None
    if run.notes.get("pinned"):
        run.end(CANCELLED, "its instance stopped", work.now)
