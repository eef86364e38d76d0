"""Aggregates and batched reads for the dashboard and the metrics. None of them grows with the history."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, and_, bindparam, case, func, select, union_all

from tocsin.model.rows import AWAITING, DAWN, FINISHED, READY, RUNNING, SUCCEEDED, THROTTLED, TIMED, JobRow
from tocsin.store.hints import ours_unindexed, unindexed
from tocsin.store.jobs import is_failing, matching
from tocsin.store.runs import in_state
from tocsin.store.session import Session, constant
from tocsin.store.tables import history, jobs, queue

# Each further index on the history slows every run, so none orders it by the time of finishing. Recent ends are looked
# for among the runs listed since, and at least this many of the newest, which takes in those that waited or ran long.
LOOKED_BACK = 5_000


class RunSummary(NamedTuple):
    """As much of a run as a picture needs."""

    job: str
    id: int
    state: str
    listed_at: int


class Timing(NamedTuple):
    """A time, in microseconds, over the runs for which it is known."""

    runs: int
    total: int
    most: int


class TaskTotals(NamedTuple):
    """The runs of one task that ended one way."""

    task: str
    state: str
    runs: int
    duration: Timing
    lateness: Timing


def jobs_by_state(db: Session) -> dict[str, int]:
    """The active jobs, which are most, are in no index of states: they are what is left."""
    query = select(jobs.c.state, func.count()).where(db.ours(jobs), jobs.c.state != constant("active"))
    counts = {state: int(count) for state, count in db.rows(query.group_by(jobs.c.state))}
    active = db.scalar(select(func.count()).where(db.ours(jobs))) - sum(counts.values())
    return counts | {"active": active} if active > 0 else counts


def groups(db: Session, after: str, limit: int, **filters: Any) -> list[tuple[str, int]]:
    """By name, each with how many of its jobs pass the filters."""
    # Where another index finds the jobs, that is quicker than following the index of groups to every row.
    is_narrow = any(value not in (None, "active") for name, value in filters.items() if name != "search")
    name = unindexed(db, jobs.c.group_name) if is_narrow else jobs.c.group_name
    ours = db.ours(jobs) if is_narrow else ours_unindexed(db, jobs)
    query = select(name.label("name"), func.count()).where(ours, name > after, *matching(db, **filters))
    return [(group, count) for group, count in db.rows(query.group_by(name).order_by(name).limit(limit))]


def count_matching(db: Session, states: Sequence[str], overdue_since: int, **filters: Any) -> dict[str, int]:
    """The jobs that pass the filters: in each of the states, failing, and overdue."""
    ours = db.ours(jobs) if "among" in filters else ours_unindexed(db, jobs), *matching(db, **filters)
    kinds = {state: jobs.c.state == state for state in states} | {"failing": and_(*is_failing())}
    counts = db.rows(select(*(func.count(case((kind, 1))) for kind in kinds.values())).where(*ours))[0]
    overdue = select(func.count()).where(db.ours(jobs), *matching(db, overdue_since=overdue_since, **filters))
    return dict(zip(kinds, counts, strict=True)) | {"overdue": db.scalar(overdue)}


def count_failing(db: Session) -> int:
    return int(db.scalar(select(func.count()).where(db.ours(jobs), *is_failing())))


def failing(db: Session, limit: int) -> list[JobRow]:
    """The jobs with a failed run and no success since, the longest streak first."""
    return db.load(JobRow, db.select(jobs, *is_failing()).order_by(jobs.c.failures_in_a_row.desc()).limit(limit))


def running_by(db: Session, column: str) -> list[tuple[str, int]]:
    """How many runs are under way for each "queue", "task" or "host"."""
    value = unindexed(db, queue.c[column])
    query = select(value.label("name"), func.count()).where(ours_unindexed(db, queue), *in_state(queue, RUNNING))
    return [(name, count) for name, count in db.rows(query.group_by(value))]


def count_awaiting(db: Session) -> int:
    return int(db.scalar(select(func.count()).where(db.ours(queue), *in_state(queue, AWAITING))))


def outcomes(db: Session, since: int, limit: int) -> dict[str, int]:
    """How the runs that finished after `since` ended, counting up to `limit` of each state."""
    count, listed_at = select(func.count()).select_from(history), history.c.listed_at
    counts = {state: db.scalar(count.where(*ended_since(db, state, since, limit))) for state in FINISHED - {SUCCEEDED}}
    # The successes that are listed since then are too many to read, so they are counted from the indexes alone.
    start = _start(db, since, limit)
    newer = count.where(db.ours(history), listed_at >= max(start, since + 1))
    successes = db.scalar(newer) - sum(db.scalar(newer.where(*in_state(history, state))) for state in counts)
    if start <= since:
        successes += db.scalar(count.where(*ended_since(db, SUCCEEDED, since), listed_at <= since))
    return counts | {SUCCEEDED: max(successes, 0)}


def ended_since(db: Session, state: str, since: int, most: int | None = None) -> list[ColumnElement[bool]]:
    """The conditions for the runs that ended so after `since`, among no more than the `most` that are listed last."""
    ended = in_state(history, state)
    start = _start(db, since, most, *([] if state == SUCCEEDED else ended))
    return [db.ours(history), *ended, history.c.finished_at > since, history.c.listed_at >= start]


def _start(db: Session, since: int, most: int | None, *conditions: ColumnElement[bool]) -> int:
    """The place in the listing from which to look for the runs that ended after `since`."""
    start = _reach(db, LOOKED_BACK, *conditions)
    if start is not None and start > since:
        return (most and _reach(db, most, *conditions, history.c.listed_at > since)) or since
    return DAWN if start is None else start


def _reach(db: Session, count: int, *conditions: ColumnElement[bool]) -> int | None:
    """Where the oldest of the newest `count` finished runs is listed, if there are so many."""
    query = select(history.c.listed_at).where(db.ours(history), *conditions).order_by(history.c.listed_at.desc())
    listed_at: int | None = db.scalar(query.offset(count - 1).limit(1))
    return listed_at


def task_totals(db: Session, since: int) -> list[TaskTotals]:
    """The totals of the runs that finished after `since`."""
    run = history.c
    duration = run.finished_at - run.started_at
    # A retry moves `due_at` past the first start, and that run's lateness is then unknown.
    lateness = case((run.started_at >= run.due_at, run.started_at - run.due_at))
    totals = [total(time) for time in (duration, lateness) for total in (func.count, func.sum, func.max)]
    task = unindexed(db, run.task)
    found = []
    for state in sorted(FINISHED):
        query = select(task.label("name"), func.count(), *totals).group_by(task)
        for name, *numbers in db.rows(query.where(*ended_since(db, state, since))):
            count, *times = (int(number or 0) for number in numbers)
            found.append(TaskTotals(name, state, count, Timing(*times[:3]), Timing(*times[3:])))
    return found


@cache
def _newest_of_each(count: int) -> Executable:
    def newest(index: int) -> Any:
        run = history.c
        query = select(run.job, run.id, run.state, run.listed_at).where(
            run.job == bindparam(f"job{index}"),
            run.namespace == bindparam("namespace"),
            run.listed_at.between(bindparam("since"), bindparam("until")),
        )
        return select(query.order_by(run.listed_at.desc(), run.id.desc()).limit(bindparam("each")).subquery())

    return union_all(*map(newest, range(count)))


def recent_runs(db: Session, names: Sequence[str], since: int, until: int, each: int) -> list[RunSummary]:
    """The newest `each` finished runs of these jobs within a span, and their runs under way; oldest first."""
    if not names:
        return []
    going = select(queue.c.job, queue.c.id, queue.c.state, queue.c.listed_at)
    going = going.where(db.ours(queue), queue.c.job.in_(names), queue.c.started_at.is_not(None))
    found = [*db.rows(going.limit(each * len(names)))]
    values = {f"job{index}": name for index, name in enumerate(names)}
    span = {"namespace": db.namespace, "since": since, "until": until, "each": each}
    found += db.conn.execute(_newest_of_each(len(names)), values | span).all()
    return sorted({row[1]: RunSummary(*row) for row in found}.values(), key=lambda run: (run.listed_at, run.id))


def due_by_policy(db: Session, limit: int) -> list[tuple[str, str | None, int]]:
    """How many due runs each task has with each set of options of their own, counting up to `limit` in each state."""
    found = list[Sequence[Any]]()
    for state in (TIMED, READY, THROTTLED):
        due = select(queue.c.task, queue.c.policy).where(db.ours(queue), queue.c.state == constant(state))
        first = due.where(queue.c.queue_at <= db.now()).limit(limit).subquery()
        found += db.rows(select(*first.c, func.count()).group_by(*first.c))
    return [(task, policy, count) for task, policy, count in found]


def pooled_by_policy(db: Session) -> list[tuple[str, str | None, int]]:
    """Likewise, the runs that are under way in a pool."""
    keys = queue.c.task, queue.c.policy
    query = select(*keys, func.count()).where(ours_unindexed(db, queue), *in_state(queue, RUNNING))
    found = db.rows(query.where(queue.c.pool.is_not(None)).group_by(*keys))
    return [(task, policy, count) for task, policy, count in found]


def jobs_of_hosts(db: Session) -> list[tuple[str, str]]:
    """The name and the options of each job that may be one host's own."""
    query = select(jobs.c.name, jobs.c.policy).where(ours_unindexed(db, jobs), jobs.c.program > "")
    return [
        (name, policy) for name, policy in db.rows(query.where(jobs.c.name.contains("@"), jobs.c.ended_at.is_(None)))
    ]
