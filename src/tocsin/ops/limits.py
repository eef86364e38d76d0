"""Claims that must count `concurrency` and `rate` limits, and so take a transaction."""

from collections import defaultdict
from collections.abc import Collection

from tocsin.model.policy import Policy
from tocsin.model.rows import READY, RUNNING, THROTTLED, BucketRow, RunRow
from tocsin.ops.commit import write_runs
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.limits import LimitCounter, bucket_of
from tocsin.store import buckets, queue
from tocsin.store import tasks as task_store
from tocsin.store.claiming.base import Claim
from tocsin.store.session import Session

# Looking further than one claim needs lets it step over a saturated key's backlog in few transactions.
LOOK_AHEAD = 200


def open_buckets(db: Session, tasks: Collection[str], limit: int) -> tuple[list[BucketRow], dict[tuple[str, str], int]]:
    """The buckets with throttled runs and a free place, soonest first, and how many runs each bucket has going."""
    running = queue.running_by_bucket(db, tasks)
    waiting = buckets.with_throttled(db, tasks, limit + len(running))
    free = [
        row for row in waiting if row.concurrency is None or running.get((row.task, row.bucket), 0) < row.concurrency
    ]
    return sorted(free, key=lambda row: row.opens_at or 0)[:limit], running


def claim_within_limits(work: UnitOfWork, claim: Claim, limited: frozenset[str]) -> list[RunRow] | None:
    db = work.db
    counters: dict[tuple[str, str], LimitCounter] = {}
    running: dict[tuple[str, str], int] = {}
    candidates: list[RunRow] = []
    if limited:
        # Running rows are counted under this lock. There is no counter, so none can leak.
        # A task that another instance holds is left for the next claim, since that instance may be frozen.
        work.cache_tasks(locked := task_store.lock(db, limited, skip_locked=True))
        held = limited.difference(task.name for task in locked)
        limited -= held
        claim = claim._replace(now=db.now(), tasks=tuple(task for task in claim.tasks if task not in held))
        opened, running = open_buckets(db, limited, claim.limit)
        for row in opened:
            if (row.opens_at or 0) <= claim.now:
                counters[row.task, row.bucket] = LimitCounter(row, running.get((row.task, row.bucket), 0), claim.now)
                room = min(claim.limit, row.concurrency or claim.limit)
                candidates += queue.lock_throttled(db, row.task, row.bucket, room)
    candidates += queue.lock_ready(db, claim._replace(limit=claim.limit + LOOK_AHEAD * bool(limited)))
    candidates.sort(key=urgency)
    _open_counters(work, [run for run in candidates if run.task in limited], counters, running, claim.now)
    taken: list[RunRow] = []
    for run in candidates:
        if len(taken) == claim.limit:
            break
        if run.bucket is not None and run.task not in limited:
            continue  # its job has limits that this instance has yet to hear of
        work.track([run])
        policy = work.policy(run.task, run.policy) if run.task in limited else None
        run.bucket = _bucket(work, run, policy) if policy and policy.limited else None
        if run.owner not in (None, claim.owner) or (run.expires_at is not None and run.expires_at <= claim.due_by):
            run.state = READY  # throttled, and not for us: out of the way of those behind it
        elif policy and run.bucket is not None and not counters[run.task, run.bucket].admit(policy):
            run.state = THROTTLED
        else:
            run.state, run.owner, run.token, run.host = RUNNING, claim.owner, claim.token, claim.host
            run.attempt += 1
            run.started_at = run.started_at or max(claim.now, run.due_at)
            taken.append(run)
    _close_counters(work, counters)
    return None if not taken and len(candidates) > LOOK_AHEAD and counters else taken


def _bucket(work: UnitOfWork, run: RunRow, policy: Policy) -> str:
    task = work.task(run.task)
    return bucket_of(run, policy, task.args_schema if task else "{}")


def _open_counters(
    work: UnitOfWork,
    runs: list[RunRow],
    counters: dict[tuple[str, str], LimitCounter],
    running: dict[tuple[str, str], int],
    now: int,
) -> None:
    wanted: defaultdict[str, set[str]] = defaultdict(set)
    for run in runs:
        policy = work.policy(run.task, run.policy)
        if policy.limited and (run.task, name := _bucket(work, run, policy)) not in counters:
            wanted[run.task].add(name)
    for task, names in wanted.items():
        stored = {row.bucket: row for row in buckets.get(work.db, task, names)}
        for name in names:
            counters[task, name] = LimitCounter(
                stored.get(name) or BucketRow(task, name), running.get((task, name), 0), now
            )


def _close_counters(work: UnitOfWork, counters: dict[tuple[str, str], LimitCounter]) -> None:
    write_runs(work)
    work.topics.clear()  # taking work is no news to anyone
    for counter in counters.values():
        row = counter.row
        if row.opens_at is not None and not counter.refused and not queue.has_throttled(work.db, row.task, row.bucket):
            row.opens_at = None
    buckets.put(work.db, [counter.close() for counter in counters.values()])


def urgency(run: RunRow) -> tuple[int, int, int]:
    return run.niceness, run.queue_at, run.id
