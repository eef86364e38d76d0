"""What becomes of an instance's runs and declarations when it leaves or dies (G3)."""

from typing import NamedTuple

from tocsin.definitions import Manifest
from tocsin.errors import TocsinError
from tocsin.ops import roster as roster_ops
from tocsin.ops.finish import conclude
from tocsin.ops.work import Work
from tocsin.policy import Policy, merged
from tocsin.rows import CANCELLED, RUNNING, InstanceRow, RunRow
from tocsin.rules.outcomes import Outcome
from tocsin.store import marks, migrate, queue, roster
from tocsin.store.session import Session
from tocsin.validation import micros

BATCH = 1000


class Survey(NamedTuple):
    now: int
    instances: list[InstanceRow]
    next_timeout: int | None  # of a wait for input
    strays: set[int]  # owners of runs that are not on the roster


def survey(db: Session) -> Survey:
    migrate.check_format(db.conn)
    owners, next_timeout = queue.owners(db), queue.next_timeout(db)
    # The time before the heartbeats, so that a slow reply makes nobody look dead.
    now, instances = db.now(), roster.everyone(db)
    return Survey(now, instances, next_timeout, owners.difference(row.id for row in instances))


def enter_stray(work: Work, instance_id: int, lease: int) -> None:
    """For an owner whose claim landed after it was taken off the roster. It has one lease to come back."""
    if not marks.try_lock(work.db, roster_ops.ROSTER):
        return
    if roster.lock(work.db, instance_id) is None and queue.owned_by(work.db, instance_id):
        now = work.db.now()
        roster.put(work.db, InstanceRow(instance_id, 0, "unknown", "unknown", 0, 0, 0, now, now, lease, lease, 1))


def recover(work: Work, instance_id: int, watched_for: int, after: int = 0) -> int | None:
    """Take back each run whose lease has run out. Of the owner's silence, no more than `watched_for` counts.

    It looks at a batch of the runs with ids above `after`, and returns the last of them if there may be more.
    Recovery does not wait for an instance that is slow or frozen as it joins or leaves: the next look does the rest.
    """
    has_roster = marks.try_lock(work.db, roster_ops.ROSTER)
    # With this lock held the owner cannot renew, so what has lapsed stays lapsed until we commit.
    instance = roster.lock(work.db, instance_id, skip_locked=True)
    if instance is None:
        return None
    work.now = work.db.now()
    if instance.heartbeat_at > work.now:  # the clock was set back: count its lease from here
        instance.heartbeat_at = work.now
        roster.put(work.db, instance)
        return None
    silence = min(work.now - instance.heartbeat_at, watched_for)
    if silence <= instance.shortest_lease:
        return None
    if has_roster and silence > instance.lease and not instance.lapsed:
        instance.lapsed = 1
        roster.put(work.db, instance)
        roster_ops.redeclare(work)
    ids = queue.ids_owned_after(work.db, instance.id, after, BATCH)
    owned = queue.get(work.db, ids)
    busy = work.lock_free_jobs(owned)  # the next look comes back for these
    manifest, keeps_some = roster_ops.manifest_of(work, instance), bool(busy)
    for run in _lock_owned(work, instance, [run for run in owned if run.job not in busy]):
        policy = _policy(work, manifest, run)
        if run.state != RUNNING:
            if instance.lapsed:
                _release(work, run)
        elif silence > (micros(policy.lease) if policy.lease else instance.lease):
            conclude(work, run, Outcome("died"), policy, work.now)
        else:
            keeps_some = True
    if len(ids) == BATCH:
        return ids[-1]
    if has_roster and instance.lapsed and not keeps_some and not after:
        roster_ops.forget(work, instance)
    return None


def leave(work: Work, instance: InstanceRow) -> None:
    """A clean exit. Any run that the instance still owns is one whose claim it never heard the reply to."""
    marks.lock(work.db, roster_ops.ROSTER)
    roster_ops.forget(work, instance)
    roster_ops.redeclare(work)
    for run in _lock_owned(work, instance, queue.owned_by(work.db, instance.id)):
        if run.state == RUNNING:
            conclude(work, run, Outcome("unstarted"), merged("{}"), work.now)
        else:
            _release(work, run)


def _lock_owned(work: Work, instance: InstanceRow, owned: list[RunRow]) -> list[RunRow]:
    work.lock_runs(owned)
    return [run for run in work.runs.values() if run.owner == instance.id]


def _policy(work: Work, manifest: Manifest, run: RunRow) -> Policy:
    """As the owner understood it, which may differ from what a newer instance has published."""
    try:
        return merged(manifest.tasks[run.task][1], run.policy)
    except (KeyError, TocsinError):
        return work.policy(run.task, run.policy)


def _release(work: Work, run: RunRow) -> None:
    run.owner = None
    if run.notes.get("pinned"):
        run.end(CANCELLED, "its instance stopped", work.now)
