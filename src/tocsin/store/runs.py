"""Statements on the history, and reads across it and the queue."""

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, and_, or_, select

from tocsin.model.rows import AWAITING, DEFAULT_QUEUE, FINISHED, PENDING, RUNNING, SUCCEEDED, RunRow, dumps
from tocsin.store.hints import ours_unindexed, select_unindexed, unindexed
from tocsin.store.session import Session, chunks, constant
from tocsin.store.tables import history, jobs, queue, tags

Place = tuple[int, int]  # in listings: `listed_at`, then the id
OCCURRENCE_KINDS = ("scheduled", "backfill")


def _from_both(db: Session, query: Callable[[Table], Select[Any]], among: Collection[Table] = ()) -> list[RunRow]:
    # The queue first: a run that finishes between the two reads is then seen twice rather than not at all.
    tables = [table for table in (queue, history) if table in among or not among]
    return list({run.id: run for table in tables for run in db.load(RunRow, query(table))}.values())


def get(db: Session, run_id: int) -> RunRow | None:
    for table in (queue, history, queue):  # the last for a run that `retry` moves back in between
        for run in db.load(RunRow, db.select(table, table.c.id == run_id)):
            return run
    return None


def finished(db: Session, ids: Collection[int], *, lock: bool = False) -> list[RunRow]:
    runs = []
    for piece in chunks(sorted(ids)):
        query = select_unindexed(db, history).where(db.among(history.c.id, piece)).order_by(history.c.id)
        runs += db.load(RunRow, query.with_for_update() if lock else query)
    return runs


def in_state(table: Table, state: str) -> list[ColumnElement[bool]]:
    """The conditions for one of the states that users see, worded so as to match the partial indexes."""
    if state == "pending":
        return [table.c.state.in_(sorted(PENDING))]
    if state == RUNNING:
        return [table.c.state == constant(RUNNING), table.c.owner > 0]
    if state in FINISHED - {SUCCEEDED}:
        return [table.c.state == state, table.c.state != constant(SUCCEEDED)]
    return [table.c.state == constant(SUCCEEDED if state == SUCCEEDED else AWAITING)]


def on_host(table: Table, name: str) -> ColumnElement[bool]:
    """For the runs with any start on that host. `name` may end in a process id, as `Run.host` does."""
    host, notes, noted = table.c.host, table.c.notes_json, dumps([name])[:-2]
    return or_(
        host == name,
        host.startswith(f"{name}:", autoescape=True),
        *(notes.contains(noted + end, autoescape=True) for end in (":", '",')),
    )


def listing(
    db: Session,
    *,
    job: str | None = None,
    task: str | None = None,
    state: str | None = None,
    parent: int | None = None,
    principal: str | None = None,
    queue_name: str | None = None,
    tag: str | None = None,
    before: Place | None = None,
    limit: int = 100,
) -> list[RunRow]:
    """Newest first."""

    def query(table: Table) -> Select[Any]:
        run = table.c
        # A parent's or a principal's runs are found first and then sorted, not sought by walking the whole history.
        listed_at = run.listed_at if parent is None and principal is None else run.listed_at + 0
        wanted = [(run.job, job), (run.parent, parent), (unindexed(db, run.task) if job else run.task, task)]
        conditions = [column == value for column, value in wanted if value is not None]
        if principal is not None:
            owned = select(jobs.c.name).where(ours_unindexed(db, jobs), jobs.c.principal == principal)
            conditions.append(run.job.in_(owned))
        if queue_name is not None:
            conditions.append(run.queue == queue_name)
        if queue_name not in (None, DEFAULT_QUEUE):
            conditions.append(run.queue != constant(DEFAULT_QUEUE))  # to match the partial index
        if state is not None:
            conditions += in_state(table, state)
        number: ColumnElement[int] = run.id
        if tag is not None:  # the index of tags then gives the order
            conditions += [db.ours(tags), tags.c.tag == tag, tags.c.run_id == run.id]
            listed_at, number = tags.c.listed_at, tags.c.run_id
        if before is not None:
            conditions += [listed_at <= before[0], or_(listed_at < before[0], number < before[1])]
        found = db.select(table, *conditions).order_by(listed_at.desc(), number.desc()).limit(limit)
        if table is history:
            return found
        # No index orders the queue this way, and sorting ids is several times quicker than sorting whole rows.
        return db.select(queue, run.id.in_(select(found.with_only_columns(run.id).subquery())))

    found = _from_both(db, query, () if state in (None, SUCCEEDED) else [history if state in FINISHED else queue])
    return sorted(found, key=lambda run: (run.listed_at, run.id), reverse=True)[:limit]


def _occurrences_of(table: Table, job: str) -> ColumnElement[bool]:
    return and_(table.c.job == job, table.c.kind.in_(OCCURRENCE_KINDS))


def covered(db: Session, job: str, start: int, end: int) -> set[int]:
    """The occurrences in a span that have a run other than a skipped one."""
    found = set()
    for table in (queue, history):
        query = select(table.c.scheduled_for).where(db.ours(table), _occurrences_of(table, job))
        found.update(db.column(query.where(table.c.listed_at.between(start, end), table.c.state != "skipped")))
    return found


def newest_occurrence(db: Session, job: str, through: int, *, overlaps: bool) -> list[RunRow]:
    """The runs of the job's newest occurrence up to `through`, counting or passing over overlap skips."""

    def query(table: Table) -> Select[Any]:
        query = db.select(table, _occurrences_of(table, job), table.c.listed_at <= through)
        if not overlaps:
            query = query.where(or_(table.c.state != "skipped", table.c.reason != "overlap"))
        return query.order_by(table.c.listed_at.desc(), table.c.id.desc()).limit(10)

    found = _from_both(db, query)
    newest = max((run.listed_at for run in found), default=None)
    return sorted((run for run in found if run.listed_at == newest), key=lambda run: -run.id)


def skipped_for(db: Session, needed: int) -> list[RunRow]:
    """The runs that were skipped because this one did not succeed."""
    skipped = db.select(history, history.c.parent == needed, history.c.kind.in_(OCCURRENCE_KINDS))
    return db.load(RunRow, skipped)
