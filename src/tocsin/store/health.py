"""The reads behind health. Each takes an index that holds only what is in trouble or under way."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, exists, func, literal_column, or_, select, update

from tocsin.model.facts import Waiting
from tocsin.model.rows import (
    ENDED,
    FAILED,
    GATHERING,
    READY,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    THROTTLED,
    TIMED,
    JobRow,
    RunRow,
)
from tocsin.store.hints import ours_unindexed, unindexed
from tocsin.store.jobs import is_failing
from tocsin.store.overview import ended_since
from tocsin.store.runs import in_state
from tocsin.store.session import Session, chunks, constant
from tocsin.store.tables import history, jobs, queue, tasks

LOOKED_AT = 20_000  # of the last day's failed runs, and as many skipped ones
_FOR_A_HOST = (jobs.c.program > "", jobs.c.name.contains("@"))
_SLOW = '"warn_after":"'


def suspect_jobs(db: Session, now: int, unreviewed_since: int, troubles: Sequence[range], limit: int) -> list[JobRow]:
    """Up to `limit` of each: late, failing, in each range of `trouble`, paused by no person, unreviewed, lost."""
    job, every = jobs.c, db.select(jobs)
    queries = [
        every.where(job.late_at <= now).order_by(job.late_at),
        every.where(*is_failing()).order_by(job.failures_in_a_row.desc()),
        *(every.where(job.trouble.between(each[0], each[-1])).order_by(job.trouble.desc()) for each in troubles),
        every.where(job.state != constant("active"), job.state == "paused", job.notes_json.contains('"automatic":')),
        every.where(job.state != constant("active"), job.state == "retired", job.reason.is_not(None)),
        every.where(job.review_at <= unreviewed_since).order_by(job.review_at),
    ]
    return [row for query in queries for row in db.load(JobRow, query.limit(limit))]


def waiting(db: Session, now: int, job: str | None = None) -> list[Waiting]:
    """The oldest first."""
    run, found = queue.c, dict[tuple[str, str, str | None], Waiting]()
    due = select(run.queue, run.task, func.count(), func.min(run.queue_at)).where(db.ours(queue), run.queue_at <= now)
    due = due.group_by(run.queue, run.task) if job is None else due.where(run.job == job).group_by(run.queue, run.task)
    by_host = due.add_columns(run.only_host).group_by(run.only_host)
    # A large backlog is counted from an index alone, which has no hosts. Those are asked for only if a job has one.
    has_hosts = db.column(select(jobs.c.name).where(ours_unindexed(db, jobs), *_FOR_A_HOST).limit(1))
    for state in (TIMED, READY, THROTTLED):
        for values in db.rows((by_host if has_hosts else due).where(run.state == constant(state))):
            each = Waiting(*values)
            same = found.get(key := (each.queue, each.task, each.host), each._replace(runs=0))
            found[key] = each._replace(runs=each.runs + same.runs, since=min(each.since, same.since))
    return sorted(found.values(), key=lambda each: each.since)


def running_with_warn_after(db: Session, job: str | None) -> list[RunRow]:
    run = queue.c
    of_task = exists().where(db.ours(tasks), tasks.c.name == run.task, tasks.c.policy.contains(_SLOW, autoescape=True))
    query = db.select(queue, *in_state(queue, RUNNING), or_(run.policy.contains(_SLOW, autoescape=True), of_task))
    return db.load(RunRow, query if job is None else query.where(run.job == job))


def suspended(db: Session, names: Sequence[str], limit: int) -> list[RunRow]:
    """The runs of these jobs that have steps, and wait for a time or for child runs."""
    run = queue.c
    query = db.select(queue, db.among(run.job, names), run.state.in_((TIMED, GATHERING)), run.steps > 0)
    return db.load(RunRow, query.limit(limit)) if names else []


def running_since(db: Session) -> dict[str, int]:
    """By job, when the oldest start that is under way began."""
    began = func.min(func.coalesce(queue.c.claimed_at, queue.c.started_at))
    query = select(unindexed(db, queue.c.job).label("name"), began).where(db.ours(queue), *in_state(queue, RUNNING))
    return {name: at for name, at in db.rows(query.group_by(unindexed(db, queue.c.job))) if name is not None}


def incidents(db: Session, since: int, skipped: Sequence[int], job: str | None, limit: int) -> list[tuple[int, int]]:
    """For each job or task with runs that nothing has made good: the latest one's id, and their count.

    A job's next run makes up for its earlier ones, and until then a failing job stands for them. A backfill is made
    good only by a success for its own occurrence. `skipped` are the values of `trouble` after a dropped run.
    """
    run, again = history.c, history.alias("again")

    def of_job(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
        return unindexed(db, run.job).in_(select(jobs.c.name).where(db.ours(jobs), *conditions))

    is_current = exists().where(db.ours(jobs), jobs.c.name == run.job, jobs.c.state != "retired")
    redone = exists().where(
        again.c.job == run.job,
        again.c.namespace == db.namespace,
        again.c.listed_at == run.listed_at,
        unindexed(db, again.c.state) == constant(SUCCEEDED),
    )
    unmended = {
        FAILED: or_(
            and_(run.job.is_(None), or_(run.notes_json.is_(None), ~run.notes_json.contains('"alert":true'))),
            and_(run.kind == "backfill", is_current, ~redone),
            and_(
                run.kind != "backfill",
                of_job(unindexed(db, jobs.c.state) == "done", jobs.c.failures_in_a_row > literal_column("0")),
            ),
        ),
        SKIPPED: or_(
            and_(run.job.is_(None), run.reason == "expired", run.started_at.is_(None)),
            and_(
                run.reason.in_(["missed", "dependency"]),
                or_(run.notes_json.is_(None), ~run.notes_json.contains('"blackout":true')),
                of_job(jobs.c.trouble.in_(skipped)),
                is_current,
                ~redone,
            ),
        ),
    }
    found = []
    for state, condition in unmended.items():
        query = select(func.max(run.id).label("latest"), func.count()).where(*_undismissed(db, state, since), condition)
        query = query.group_by(unindexed(db, run.task), unindexed(db, run.job)).order_by(func.max(run.id).desc())
        found += [(id, count) for id, count in db.rows(_of(db, query, job).limit(limit))]
    return found


def _of(db: Session, query: "Select[*tuple[Any, ...]]", job: str | None) -> "Select[*tuple[Any, ...]]":
    return query if job is None else query.where(unindexed(db, history.c.job) == job)


def _undismissed(db: Session, state: str, since: int) -> list[ColumnElement[bool]]:
    return [*ended_since(db, state, since, LOOKED_AT), history.c.dismissed.is_(None)]


def dismiss(db: Session, like: RunRow, since: int) -> int:
    """This run and the earlier ones of its job or task that ended as it did. Returns how many."""
    run = history.c
    alike = unindexed(db, run.task) == like.task, unindexed(db, run.job).is_not_distinct_from(like.job)
    ids = db.column(select(run.id).where(*_undismissed(db, like.state, since), *alike, run.id + 0 <= like.id))
    return sum(db.execute(update(history).where(db.among(run.id, piece)).values(dismissed=1)) for piece in chunks(ids))


def first_jobs(db: Session, limit: int) -> list[JobRow]:
    """Of those that have not ended: the declared ones, then the added ones by name."""
    current = db.select(jobs, unindexed(db, jobs.c.state).not_in(ENDED))
    declared = select(jobs.c.name).where(ours_unindexed(db, jobs), jobs.c.program > "", jobs.c.ended_at.is_(None))
    names = sorted(db.column(declared))[:limit]
    found = db.load(JobRow, current.where(db.among(jobs.c.name, names))) if names else []
    added = current.where(unindexed(db, jobs.c.program).is_(None)).order_by(jobs.c.name)
    return found + db.load(JobRow, added.limit(limit - len(found)))
