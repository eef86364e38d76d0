"""Finding runs by text, which no index orders, and finding all that a change in bulk applies to."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, and_, exists, func, null, or_, select, union

from tocsin.model.rows import CANCELLED, DEFAULT_QUEUE, FAILED, FINISHED, SKIPPED, SUCCEEDED, RunRow
from tocsin.store import runs
from tocsin.store.hints import contains, ours_unindexed, unindexed
from tocsin.store.runs import Place, RunFilter
from tocsin.store.session import Session
from tocsin.store.tables import audit, history, jobs, queue, tasks

# A text that is common fills its page from this many of the newest runs. One that is not is sought through indexes.
RECENT = 10_000
# How many finished runs one page of the dashboard reads, for a filter that no index serves.
SCANNED = 100_000


def listing(db: Session, wanted: RunFilter, before: Place | None, limit: int) -> list[RunRow]:
    is_narrow = wanted.job or wanted.parent or wanted.key or wanted.tag or wanted.state not in (None, SUCCEEDED)
    if is_narrow or not (wanted.search or wanted.host):
        return runs.page(db, wanted, before, limit)
    found = db.load(RunRow, runs.page_query(db, queue, wanted, before, limit))
    edge = _edge(db, wanted._replace(search=None, host=None), before, RECENT)
    recent = wanted if edge is None else wanted._replace(since=edge[0])
    places = {*map(tuple, db.rows(_places(db, recent, before, limit)))}
    if edge is not None and len(places) < limit:
        places.update(tuple(place) for query in _older(db, wanted, edge, limit) for place in db.rows(query))
    found += runs.finished(db, [run_id for _, run_id in sorted(places, reverse=True)[:limit]])
    return runs.newest(found, limit)


def newest_part(db: Session, wanted: RunFilter, before: Place | None, limit: int) -> tuple[list[RunRow], Place | None]:
    """As `listing`, in a bounded time. If it stopped before its page was full, also the last place that it read."""
    indexed = wanted._replace(
        search=None,
        host=None,
        state=None if wanted.state == SUCCEEDED else wanted.state,
        queue_name=None if wanted.queue_name == DEFAULT_QUEUE else wanted.queue_name,
    )
    is_scan = indexed != wanted and wanted.state in (None, *FINISHED)
    # The runs of one task or tag lie far apart, so each costs more to read.
    most = SCANNED if indexed._replace(since=None, until=None) == RunFilter() else SCANNED // 4
    edge = _edge(db, indexed, before, most - 1) if is_scan else None
    if edge is None:
        return runs.page(db, wanted, before, limit), None
    found = runs.page(db, wanted._replace(since=edge[0]), before, limit)
    found = [run for run in found if (run.listed_at, run.id) >= edge]
    return found, edge if len(found) < limit else None


def _edge(db: Session, wanted: RunFilter, before: Place | None, skip: int) -> Place | None:
    return next(((at, run_id) for at, run_id in db.rows(_places(db, wanted, before, 1).offset(skip))), None)


def _places(db: Session, wanted: RunFilter, before: Place | None, limit: int, *, rare: bool = False) -> Select[Any]:
    query = runs.page_query(db, history, wanted, before, limit, rare=rare)
    return query.with_only_columns(history.c.listed_at, history.c.id)


def _older(db: Session, wanted: RunFilter, before: Place, limit: int) -> Iterator[Select[Any]]:
    if not (text := wanted.search):
        # No index has hosts, as every run would pay for it. Reading the table is quicker than following an index.
        yield _places(db, wanted, before, limit, rare=wanted.since is None)
        return
    for state in () if wanted.state else (FAILED, SKIPPED, CANCELLED):  # only these have a reason
        yield _places(db, wanted._replace(state=state), before, limit)
    for task in db.column(select(tasks.c.name).where(db.ours(tasks), contains(db, tasks.c.name, text))):
        if wanted.task in (None, task):
            yield _places(db, wanted._replace(task=task, search=None), before, limit)
    present = select(jobs.c.name).where(db.ours(jobs), contains(db, jobs.c.name, text))
    gone = audit.c.action.in_(["remove", "retire"]), contains(db, audit.c.job, text)
    names = union(present, select(audit.c.job).where(ours_unindexed(db, audit), *gone))
    yield _places(db, wanted._replace(search=None), before, limit, rare=True).where(history.c.job.in_(names))


def retriable(db: Session, wanted: RunFilter, states: Collection[str]) -> list[Select[Any]]:
    """For `ids` or `count`."""
    can = history.c.missed <= 1, or_(history.c.args.is_not(None), history.c.gather == 0), ~_is_superseded(db, states)
    return [_all(db, history, wanted._replace(state=state), *can).add_columns(history.c.gather) for state in states]


def _is_superseded(db: Session, states: Collection[str]) -> ColumnElement[bool]:
    """Of a debounce key's runs the newest arguments win, also when the call is repeated after they have succeeded."""
    run, newer = history.c, history.alias("newer").c
    has_newer = exists().where(
        newer.dedupe_key == run.dedupe_key,
        newer.namespace == db.namespace,
        unindexed(db, newer.task) == run.task,
        unindexed(db, newer.state).in_(sorted({SUCCEEDED, *states})),
        newer.listed_at >= run.listed_at,  # for the index
        newer.id + 0 > run.id,
    )
    is_debounced = func.coalesce(run.notes_json, "").contains('"debounced":true')
    return and_(run.dedupe_key.is_not(None), is_debounced, has_newer)


def cancellable(db: Session, wanted: RunFilter, states: Collection[str]) -> list[Select[Any]]:
    return [_all(db, queue, wanted, queue.c.state.in_(sorted(states)), queue.c.cancelling == 0).add_columns(null())]


def _all(db: Session, table: Table, wanted: RunFilter, *more: ColumnElement[bool]) -> Select[Any]:
    return select(table.c.id).where(db.ours(table), *runs.conditions(db, table, wanted), *more)


def ids(db: Session, queries: Iterable[Select[Any]]) -> list[tuple[int, bool]]:
    """Oldest first: each one's id, and whether it is a finished run that gathers."""
    return sorted((run_id, gather == 0) for query in queries for run_id, gather in db.rows(query))


def count(db: Session, queries: Iterable[Select[Any]]) -> int:
    return sum(db.scalar(query.with_only_columns(func.count(), maintain_column_froms=True)) for query in queries)
