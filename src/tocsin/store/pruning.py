"""Statements that find and delete what is past its retention."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Select, Table, bindparam, delete, exists, func, or_, select, update

from tocsin.store import logs, steps, tags
from tocsin.store.runs import Place
from tocsin.store.session import Session, chunks, kept_select
from tocsin.store.tables import audit, history, jobs, queue


class Old(NamedTuple):
    id: int
    job: str | None
    kind: str
    listed_at: int
    place: int  # where the search that found it goes on from


def _old(order: ColumnElement[int], *conditions: ColumnElement[bool]) -> Select[Any]:
    query = kept_select(history, history.c.id, history.c.job, history.c.kind, history.c.listed_at, order.label("place"))
    return (
        query.where(
            history.c.gather.is_(None),  # a group goes with its source
            order < _CUTOFF,
            order >= bindparam("place"),
            or_(order > bindparam("place"), history.c.id > bindparam("id")),
            *conditions,
        )
        .order_by(order, history.c.id)
        .limit(_LIMIT)
    )


_CUTOFF, _LIMIT = bindparam("cutoff", type_=BigInteger), bindparam("limit", type_=BigInteger)
_NEXT_TASK = kept_select(history, func.min(history.c.task).label("first")).where(history.c.task > bindparam("after"))
_OLD_RUNS = _old(
    history.c.listed_at,
    history.c.task == bindparam("task"),
    history.c.finished_at < _CUTOFF,
    history.c.keep_until.is_(None),
)
_EXPIRED_RUNS = _old(history.c.keep_until)
_OLD_AUDIT = kept_select(audit, audit.c.id).where(audit.c.at < _CUTOFF).order_by(audit.c.at).limit(_LIMIT)
_ENDED_JOBS = (
    kept_select(jobs, jobs.c.name)
    .where(
        jobs.c.ended_at < _CUTOFF,
        jobs.c.program.is_(None) | ((jobs.c.state == "retired") & ~jobs.c.schedule.startswith('{"at"')),
        ~exists().where(queue.c.namespace == jobs.c.namespace, queue.c.job == jobs.c.name),
    )
    .limit(_LIMIT)
)


def next_task(db: Session, after: str) -> str | None:
    """Walks the names of the tasks that have history, one index probe each."""
    task: str | None = db.ask(_NEXT_TASK, after=after)[0][0]
    return task


def old_runs(db: Session, task: str, cutoff: int, after: Place, limit: int) -> list[Old]:
    return [Old(*row) for row in db.ask(_OLD_RUNS, task=task, cutoff=cutoff, place=after[0], id=after[1], limit=limit)]


def expired_runs(db: Session, now: int, after: Place, limit: int) -> list[Old]:
    """Those of jobs with a retention of their own."""
    return [Old(*row) for row in db.ask(_EXPIRED_RUNS, cutoff=now, place=after[0], id=after[1], limit=limit)]


def last_runs(db: Session, names: Sequence[str]) -> set[int]:
    return (
        set(db.column(select(jobs.c.last_run).where(db.ours(jobs), db.among(jobs.c.name, names)))) if names else set()
    )


def group_sources(db: Session, ids: Sequence[int]) -> set[int]:
    """Those of `ids` whose results are gathered from a group, or that gather children themselves."""
    queries = (
        select(t.c.parent).where(db.among(t.c.parent, ids), or_(t.c.gather == 0, t.c.gather == t.c.parent)).distinct()
        for t in (queue, history)
    )
    return {source for query in queries for source in db.column(query)}


def is_group_going(db: Session, source: int) -> bool:
    return bool(db.scalar(select(exists().where(queue.c.parent == source, queue.c.gather.is_not(None)))))


def is_group_over(db: Session, source: int, cutoff: int) -> bool:
    recent = exists().where(history.c.parent == source, history.c.gather.is_not(None), history.c.finished_at >= cutoff)
    return not is_group_going(db, source) and not db.scalar(select(recent))


def delete_members(db: Session, source: int, limit: int) -> int:
    """The gathering runs go last, since they are what shows that the source has a group."""
    members = select(history.c.id).where(history.c.parent == source).limit(limit)
    ids = db.column(members.where(history.c.gather > 0)) or db.column(members.where(history.c.gather == 0))
    # One that is the source of another group only leaves this one, and is pruned with its own.
    if sources := group_sources(db, ids):
        db.execute(update(history).where(db.among(history.c.id, [*sources])).values(gather=None))
    return len(sources) + delete_runs(db, [id for id in ids if id not in sources])


def delete_runs(db: Session, ids: Sequence[int]) -> int:
    tags.remove(db, ids)
    logs.remove(db, ids)
    steps.remove(db, ids)
    return _delete(db, history, ids)


def old_audit(db: Session, cutoff: int, limit: int) -> list[int]:
    return [id for (id,) in db.ask(_OLD_AUDIT, cutoff=cutoff, limit=limit)]


def delete_audit(db: Session, ids: Sequence[int]) -> int:
    return _delete(db, audit, ids)


def ended_jobs(db: Session, cutoff: int, limit: int) -> list[str]:
    """A declared job that is done stays, as does a retired one-shot: declared again, they would run again (G1)."""
    return [name for (name,) in db.ask(_ENDED_JOBS, cutoff=cutoff, limit=limit)]


def _delete(db: Session, table: Table, ids: Sequence[int]) -> int:
    return sum(db.execute(delete(table).where(db.among(table.c.id, piece))) for piece in chunks(ids))


def vacuum(db: Session) -> None:
    """Outside a transaction."""
    db.dialect.vacuum(db.conn, [queue, jobs])
