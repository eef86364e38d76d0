"""Reads of where work waits and runs: the queues, pools and hosts, and who can take what."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tocsin.model.facts import Waiting
from tocsin.model.hosts import host_of, without_pid
from tocsin.model.policy import Policy, load_policy
from tocsin.model.queues import OTHERS, slots_for
from tocsin.model.rows import DEFAULT_QUEUE, HoldRow, InstanceRow, loads
from tocsin.ops import pools
from tocsin.ops.declarations import live_manifests
from tocsin.ops.unit_of_work import UnitOfWork, reading
from tocsin.store import health, holds, instances, named_locks, overview, tasks
from tocsin.store.session import Session

COUNTED_IN_POOLS = 20_000  # no index tells a run's pool, so each due run is read


@dataclass
class QueueView:
    name: str
    hold: HoldRow | None
    running: int
    slots: int  # the most that the live workers would give it
    backlog: int = 0
    backlog_since: int | None = None


class PoolView(NamedTuple):
    name: str
    limits: Policy
    running: int
    backlog: int
    is_counted_in_part: bool
    is_by_value: bool  # a task in it has `limit_by`, so more than its `concurrency` may be running
    tasks: dict[str, HoldRow | None]  # those that name it, or have a run in it


class HostView(NamedTuple):
    name: str
    hold: HoldRow | None
    is_live: bool
    running: int
    slots: int
    own_jobs: int


class TaskStanding(NamedTuple):
    holds: dict[str, HoldRow]
    taken: set[str] | None  # by the live workers; none if there is no live worker to tell

    def is_unserved(self, task: str) -> bool:
        return self.taken is not None and task not in self.taken


def _holds(db: Session, kind: str) -> dict[str, HoldRow]:
    return {hold.name: hold for hold in holds.listing(db) if hold.kind == kind}


def hold(db: Session, kind: str, name: str) -> HoldRow | None:
    return _holds(db, kind).get(name)


def _workers(db: Session) -> list[InstanceRow]:
    now = db.now()
    return [row for row in instances.registered(db) if row.works and row.is_live(now)]


def _policies(work: UnitOfWork) -> dict[str, Policy]:
    work.cache_tasks(published := tasks.published(work.db))
    return {task.name: work.policy(task.name, None) for task in published}


def waiting(db: Session) -> list[Waiting]:
    return health.waiting(db, db.now())


def queue_names(db: Session) -> set[str]:
    """Those that a task, a live worker or a pause names."""
    named = {name for row in _workers(db) for name in loads(row.queues, {})} - {OTHERS}
    return {DEFAULT_QUEUE, *named, *_holds(db, "queue"), *(each.queue for each in _policies(reading(db)).values())}


def queue_views(db: Session) -> list[QueueView]:
    """Also those that only have work."""
    held, paused_hosts, due = _holds(db, "queue"), _holds(db, "host"), waiting(db)
    workers = [(row.slots, loads(row.queues)) for row in _workers(db) if row.host_name not in paused_hosts]
    running, views = dict(overview.running_by(db, "queue")), {}
    for name in sorted({*queue_names(db), *running, *(each.queue for each in due)}):
        slots = sum(int(min(total, slots_for(served, name))) for total, served in workers)
        views[name] = QueueView(name, held.get(name), running.get(name, 0), slots)
    for each in reversed(due):
        views[each.queue].backlog += each.runs
        views[each.queue].backlog_since = each.since
    return [*views.values()]


def pool_views(db: Session) -> list[PoolView]:
    stored = named_locks.named(db, pools.PREFIX)
    if not stored:
        return []
    work, held, running, backlog = reading(db), _holds(db, "task"), Counter[str | None](), Counter[str | None]()
    members = [*_policies(work).items()]
    for counts, found in (
        (running, overview.pooled_by_policy(db)),
        (backlog, overview.due_by_policy(db, COUNTED_IN_POOLS)),
    ):
        for task, options, count in found:
            members.append((task, policy := work.policy(task, options)))
            counts[policy.pool] += count
    return [
        PoolView(
            name,
            load_policy(limits),
            running[name],
            backlog[name],
            backlog.total() >= COUNTED_IN_POOLS,
            any(policy.limit_by for _, policy in members if policy.pool == name),
            {task: held.get(task) for task in sorted(task for task, policy in members if policy.pool == name)},
        )
        for name, limits in sorted(stored.items())
    ]


def host_views(db: Session) -> list[HostView]:
    """Each that has an instance, a pause or a job of its own."""
    now, held, rows = db.now(), _holds(db, "host"), instances.listing(db)
    own_jobs = Counter(host for job in overview.jobs_of_hosts(db) if (host := host_of(*job)))
    live, running, slots = {row.host_name for row in rows if row.is_live(now)}, Counter[str](), Counter[str]()
    for process, count in overview.running_by(db, "host"):
        running[without_pid(process)] += count
    for row in _workers(db):
        slots[row.host_name] += row.slots
    names = sorted({*held, *own_jobs, *(row.host_name for row in rows)})
    return [HostView(name, held.get(name), name in live, running[name], slots[name], own_jobs[name]) for name in names]


def task_standing(db: Session) -> TaskStanding:
    takes = [manifest.takes for row, manifest in live_manifests(reading(db)) if row.works]
    return TaskStanding(_holds(db, "task"), set[str]().union(*takes) if takes else None)
