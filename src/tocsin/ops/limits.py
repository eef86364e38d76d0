"""Claims that must count limits, and so take a transaction.

Running rows are counted under the lock of their task or pool. There is no counter, so none can leak. A run that may
not start is throttled, which takes it out of every other claim's way, and its bucket's row keeps its place in line.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from tocsin.model.pauses import holds_on
from tocsin.model.policy import Policy, load_policy
from tocsin.model.rows import READY, RUNNING, THROTTLED, BucketRow, RunRow
from tocsin.ops import pools
from tocsin.ops.commit import write_runs
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.crashes import is_suspect
from tocsin.rules.limits import LimitCounter, bucket_of, counted_part, pool_bucket_of
from tocsin.store import buckets, holds, queue, throttling
from tocsin.store import tasks as task_store
from tocsin.store.claiming.base import Claim
from tocsin.store.session import Session

# A claim reads this many more ready runs than it needs, in case the first are over their limits.
LOOK_AHEAD = 200
# The most runs that one claim throttles unread, so that a flood delays nothing for long.
THROTTLED_AT_ONCE = 2000
SUSPECTS = "suspects"  # what a bucket waits for when its instance is watching another suspect

Key = tuple[str, str]  # a task and a bucket. A pool's buckets have no task


def claim(work: UnitOfWork, asked: Claim, takes_suspect: bool) -> list[RunRow] | None:
    return _LimitedClaim(work, asked, takes_suspect).run()


def count_running(db: Session) -> Counter[Key]:
    running: Counter[Key] = Counter()
    for task, bucket, pool, count in throttling.running(db):
        running[task, counted_part(bucket)] += count
        if pool is not None:
            running["", pool] += count
    return running


def open_buckets(db: Session, asked: Claim, running: Counter[Key], takes_suspect: bool) -> list[BucketRow]:
    """The first buckets whose throttled runs may have room now, in the order of their turns."""

    def has_room(row: BucketRow) -> bool:
        if row.waits_for == SUSPECTS:
            return takes_suspect
        key = ("", row.waits_for) if row.waits_for else (row.task, counted_part(row.bucket))
        return row.concurrency is None or running[key] < row.concurrency

    found, tasks, skip, page = list[BucketRow](), set(asked.tasks), 0, asked.limit + len(running) + 1
    while len(found) < asked.limit:
        rows = buckets.with_throttled(db, asked.queue, asked.now, page, skip)
        ours = (row for row in rows if row.task in tasks and row.only_host in (None, asked.host_name))
        found += [row for row in ours if row.niceness <= asked.max_niceness and has_room(row)]
        if len(rows) < page:
            break
        skip, page = skip + page, 4 * page
    return found[: asked.limit]


class _Candidate(NamedTuple):
    run: RunRow
    policy: Policy
    bucket: str
    pool_bucket: str | None


class _LimitedClaim:
    def __init__(self, work: UnitOfWork, asked: Claim, takes_suspect: bool) -> None:
        self._work, self._db, self._asked, self._takes_suspect = work, work.db, asked, takes_suspect
        self._now = asked.now
        self._last_served = 0
        self._taken: list[RunRow] = []
        self._tasks: set[str] = set()  # locked
        self._pools: dict[str, Policy | None] = {}  # the limits of those that are locked; none if another claim has it
        self._rows: dict[Key, BucketRow] = {}
        self._counters: dict[Key, LimitCounter] = {}
        self._refused: dict[Key, int] = {}  # the buckets of the runs that were throttled, with the least niceness
        self._served: list[BucketRow] = []

    def run(self) -> list[RunRow] | None:
        db, asked = self._db, self._asked
        paused = {(hold.kind, hold.name) for hold in holds.listing(db)}
        if paused & holds_on(asked.queue, host=asked.host_name):
            return []
        asked = asked._replace(tasks=tuple(task for task in asked.tasks if ("task", task) not in paused))
        ready = queue.most_urgent(db, asked._replace(limit=asked.limit + LOOK_AHEAD))
        opened = open_buckets(
            db, asked._replace(limit=asked.limit + LOOK_AHEAD), count_running(db), self._takes_suspect
        )
        self._last_served = max((row.served_at for row in opened), default=0)
        opened = opened[: asked.limit]
        self._lock_tasks({head.task for head in ready} | {row.task for row in opened})
        self._load([(row.task, row.bucket) for row in opened if row.task in self._tasks])
        # One more than could start, to learn what is left behind.
        lines = {key: throttling.first_throttled(db, *key, self._most_from(row) + 1) for key, row in self._rows.items()}
        self._admit(
            [*(head.id for head in ready if head.task in self._tasks), *(id for ids in lines.values() for id in ids)]
        )
        if len(ready) == asked.limit + LOOK_AHEAD:
            self._pass_flood(asked._replace(tasks=tuple(sorted(self._tasks))))
        self._save(lines)
        return self._taken or (None if self._refused else [])

    def _most_from(self, row: BucketRow) -> int:
        return min(self._asked.limit, row.concurrency or self._asked.limit)

    def _pass_flood(self, asked: Claim) -> None:
        """More runs are ready than were read: serve those behind the flood, and throttle a large part of it."""
        if len(self._taken) < asked.limit and asked.tasks:
            self._admit(throttling.first_of_each_bucket(self._db, asked._replace(limit=asked.limit + LOOK_AHEAD)))
        for task in {task for task, _ in self._refused}:
            full = [bucket for owner, bucket in self._refused if owner == task]
            throttling.throttle(self._db, asked._replace(tasks=(task,), limit=THROTTLED_AT_ONCE), full)

    def _lock_tasks(self, names: set[str]) -> None:
        """A task that another instance holds is left for the next claim, since that instance may be frozen."""
        self._work.cache_tasks(locked := task_store.lock(self._db, names, skip_locked=True))
        self._tasks |= {task.name for task in locked}

    def _load(self, keys: Iterable[Key]) -> None:
        missing = sorted(set(keys) - self._rows.keys())
        for task, group in groupby(missing, lambda key: key[0]):
            names = [name for _, name in group]
            stored = {row.bucket: row for row in buckets.get(self._db, task, names)}
            self._rows |= {(task, name): stored.get(name) or BucketRow(task, name) for name in names}

    def _admit(self, ids: Collection[int]) -> None:
        """Start or throttle these runs: the most urgent first, and among equals those whose bucket waited longest."""
        locked = queue.lock(self._db, set(ids) - self._work.runs.keys(), skip_locked=True)
        runs = self._work.track(run for run in locked if run.state in (READY, THROTTLED))
        candidates = [candidate for run in runs if (candidate := self._candidate(run))]
        self._load(key for each in candidates for key in ((each.run.task, each.bucket), *self._limits_of(each)))
        running, self._now = count_running(self._db), self._db.now()  # only now, with every lock held
        for key in {key for each in candidates for key in self._limits_of(each)} - self._counters.keys():
            self._counters[key] = LimitCounter(self._rows[key], running[key], self._now)

        def turn(each: _Candidate) -> tuple[int, ...]:
            run, row = each.run, self._rows[each.run.task, each.bucket]
            return run.niceness, max(run.queue_at, 0 if row.opens_at is None else row.served_at), run.queue_at, run.id

        for each in sorted(candidates, key=turn):
            is_wanted = len(self._taken) < self._asked.limit and each.run.niceness <= self._asked.max_niceness
            if not self._throttle_if_full(each) and is_wanted:
                self._start(each)
        write_runs(self._work)

    def _candidate(self, run: RunRow) -> _Candidate | None:
        asked, task, policy = self._asked, self._work.task(run.task), self._work.policy(run.task, run.policy)
        is_expired = run.expires_at is not None and run.expires_at <= asked.due_by
        is_ours = run.owner in (None, asked.owner) and run.only_host in (None, asked.host_name)
        if is_expired or run.queue != asked.queue or not is_ours:
            run.state = READY  # if it was throttled, it is now out of the way of those behind it
            return None
        if policy.pool is not None and policy.pool not in self._pools:
            limits = pools.limits_of(self._db, policy.pool)
            self._pools[policy.pool] = (
                load_policy("{}") if limits is None else limits if pools.try_lock(self._db, policy.pool) else None
            )
        if policy.pool is not None and self._pools[policy.pool] is None:
            return None
        schema = task.args_schema if task else "{}"
        return _Candidate(run, policy, bucket_of(run, policy, schema), pool_bucket_of(run, policy, schema))

    def _limits_of(self, each: _Candidate) -> dict[Key, Policy]:
        limits = {(each.run.task, counted_part(each.bucket)): each.policy}
        if each.pool_bucket is not None and (pool := self._pools.get(each.policy.pool or "")):
            limits["", each.pool_bucket] = pool
        return limits

    def _throttle_if_full(self, each: _Candidate) -> bool:
        run, row = each.run, self._rows[each.run.task, each.bucket]
        reasons = [
            (opens_at, limits.concurrency, None if key[0] else key[1])
            for key, limits in self._limits_of(each).items()
            if (opens_at := self._counters[key].closed_until(limits)) is not None
        ]
        if not self._takes_suspect and is_suspect(run):
            reasons.append((self._now, None, SUSPECTS))
        if not reasons:
            return False
        row.niceness = run.niceness if row.opens_at is None else min(row.niceness, run.niceness)
        row.opens_at, row.concurrency, row.waits_for = max(reasons, key=lambda reason: reason[0])
        row.queue, row.only_host, run.bucket, run.state = run.queue, run.only_host, each.bucket, THROTTLED
        self._refused.setdefault((run.task, each.bucket), run.niceness)
        return True

    def _start(self, each: _Candidate) -> None:
        run, asked = each.run, self._asked
        for key, limits in self._limits_of(each).items():
            self._counters[key].count_start(limits)
        self._takes_suspect &= not is_suspect(run)
        self._served.append(self._rows[run.task, each.bucket])
        run.bucket, run.pool = each.bucket if each.policy.limited or is_suspect(run) else None, each.pool_bucket
        run.state, run.owner, run.token, run.host = RUNNING, asked.owner, asked.token, asked.host
        run.attempt += 1
        run.claimed_at = max(self._now, run.due_at)
        run.started_at = run.started_at or run.claimed_at
        self._taken.append(run)

    def _save(self, lines: Mapping[Key, Mapping[int, int]]) -> None:
        self._work.topics.clear()  # taking work is no news to anyone
        for key, first in lines.items():
            row, runs = self._rows[key], self._work.runs
            left = [
                n
                for id, n in first.items()
                if id not in runs or (runs[id].state, runs[id].bucket) == (THROTTLED, key[1])
            ]
            if not left and (first or key in self._refused):
                left = [*throttling.first_throttled(self._db, *key, 1).values()]
            if left:
                row.niceness = min(*left, self._refused.get(key, left[0]))
            else:
                row.opens_at = None
        # Later than any other, even on a clock that stands still.
        latest = max([self._now, *(row.served_at for row in self._rows.values()), self._last_served])
        for place, row in enumerate(self._served, 1):
            row.served_at = latest + place
        for counter in self._counters.values():
            counter.save()
        buckets.put(self._db, [*self._rows.values()])
