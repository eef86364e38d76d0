"""Statements on the history, and reads across it and the queue."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Table, and_, or_, select

from tocsin.model.rows import AWAITING, DEFAULT_QUEUE, FINISHED, PENDING, RUNNING, SUCCEEDED, RunRow, dumps
from tocsin.store.hints import contains, ours_unindexed, select_unindexed, unindexed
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


class RunFilter(NamedTuple):
    job: str | None = None
    task: str | None = None
    state: str | None = None
    parent: int | None = None
    principal: str | None = None
    queue_name: str | None = None
    tag: str | None = None
    key: str | None = None
    host: str | None = None
    since: int | None = None  # this and the next bound `listed_at`, both included
    until: int | None = None
    search: str | None = None


def conditions(db: Session, table: Table, wanted: RunFilter, *, rare: bool = False) -> list[ColumnElement[bool]]:
    run, listed_at = table.c, _order(table, wanted, rare)[0]
    task = unindexed(db, run.task) if wanted.job or wanted.key or rare else run.task
    equal = [(run.job, wanted.job), (run.parent, wanted.parent), (task, wanted.task), (run.queue, wanted.queue_name)]
    found = [column == value for column, value in equal if value is not None]
    if wanted.key is not None:
        found.append(_has_key(db, table, wanted.key))
    if wanted.principal is not None:
        owned = select(jobs.c.name).where(ours_unindexed(db, jobs), jobs.c.principal == wanted.principal)
        found.append(run.job.in_(owned))
    if wanted.queue_name not in (None, DEFAULT_QUEUE):
        found.append(run.queue != constant(DEFAULT_QUEUE))  # to match the partial index
    if wanted.state is not None:
        found += in_state(table, wanted.state)
    if wanted.tag is not None:
        found += [db.ours(tags), tags.c.tag == wanted.tag, tags.c.run_id == run.id]
    if wanted.since is not None:
        found.append(listed_at >= wanted.since)
    if wanted.until is not None:
        found.append(listed_at <= wanted.until)
    if wanted.host is not None:
        found.append(on_host(table, wanted.host))
    if wanted.search is not None:
        found.append(or_(*(contains(db, column, wanted.search) for column in (run.job, run.task, run.reason))))
    return found


def _has_key(db: Session, table: Table, key: str) -> ColumnElement[bool]:
    """A follower is found through the holder, since only one unfinished run may have the key in its row."""
    has_it = table.c.dedupe_key == key
    followed = select(queue.c.id, queue.c.follower).where(db.ours(queue), has_it, queue.c.follower.is_not(None))
    pairs = db.rows(followed) if table is queue else ()
    return queue.c.id.in_([*pairs[0]]) if pairs else has_it


def _order(table: Table, wanted: RunFilter, rare: bool) -> tuple[ColumnElement[int], ColumnElement[int]]:
    if wanted.tag is not None:  # the index of tags then gives the order
        return tags.c.listed_at, tags.c.run_id
    # Few runs, such as a parent's, are found first and then sorted, not sought by walking the whole history in order.
    is_sparse = rare or wanted.parent is not None or wanted.principal is not None
    return table.c.listed_at + 0 if is_sparse else table.c.listed_at, table.c.id


def page_query(
    db: Session, table: Table, wanted: RunFilter, before: Place | None, limit: int, *, rare: bool = False
) -> Select[Any]:
    listed_at, number = _order(table, wanted, rare)
    if before is not None and wanted.until is not None:  # given two ends, SQLite may seek to the farther one
        wanted, before = (wanted, None) if wanted.until < before[0] else (wanted._replace(until=None), before)
    query = select_unindexed(db, table) if rare else db.select(table)
    query = query.where(*conditions(db, table, wanted, rare=rare))
    if before is not None:
        query = query.where(listed_at <= before[0], or_(listed_at < before[0], number < before[1]))
    query = query.order_by(listed_at.desc(), number.desc()).limit(limit)
    if table is history:
        return query
    # No index orders the queue this way, and sorting ids is several times quicker than sorting whole rows.
    return db.select(queue, queue.c.id.in_(select(query.with_only_columns(queue.c.id).subquery())))


def page(db: Session, wanted: RunFilter, before: Place | None, limit: int) -> list[RunRow]:
    among = () if wanted.state in (None, SUCCEEDED) else [history if wanted.state in FINISHED else queue]
    return newest(_from_both(db, lambda table: page_query(db, table, wanted, before, limit), among), limit)


def listing(db: Session, *, before: Place | None = None, limit: int = 100, **filters: Any) -> list[RunRow]:
    return page(db, RunFilter(**filters), before, limit)


def newest(found: Iterable[RunRow], limit: int) -> list[RunRow]:
    """Newest first. Of a run that was seen twice, the later sight counts."""
    unique = {run.id: run for run in found}.values()
    return sorted(unique, key=lambda run: (run.listed_at, run.id), reverse=True)[:limit]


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
