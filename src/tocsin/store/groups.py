"""Statements for a map or a spread, whose lists may be far larger than any other value in the store."""

from typing import Any

from sqlalchemy import ColumnElement, Select, exists, func, select

from tocsin.model.rows import SUCCEEDED
from tocsin.store.queue import lock
from tocsin.store.session import Session
from tocsin.store.snapshots import as_committed, current_ids, may_be_stale
from tocsin.store.tables import history, queue

MIB = 2**20
# PostgreSQL's limit for a string in `jsonb`. SQLite takes more.
LARGEST_VALUE = 256 * MIB
REST_OF_ROW = MIB
SMALL = MIB // 4


def lock_source(db: Session, run_id: int) -> None:
    """Without reading its result: that for every batch of members would make a map quadratic."""
    db.scalar(select(history.c.id).where(history.c.id == run_id).with_for_update())


def has_unfinished_members(db: Session, source: int, gather: int) -> bool:
    if not may_be_stale(db):
        return bool(db.scalar(select(exists().where(queue.c.parent == source, queue.c.gather == gather))))
    members = _unfinished_members(source, gather)
    seen, committed = {*db.column(members)}, {*as_committed(db, lambda now: now.column(members))}
    # Where the two disagree, only a lock tells the caller's own change from another's.
    return bool(seen & committed) or any(lock(db, [run_id]) for run_id in sorted(seen ^ committed))


def unfinished_members(db: Session, source: int, gather: int) -> list[int]:
    """To be locked, which leaves out any that has finished since the snapshot."""
    return sorted(current_ids(db, lambda each: each.rows(_unfinished_members(source, gather))))


def _unfinished_members(source: int, gather: int) -> Select[Any]:
    return select(queue.c.id).where(queue.c.parent == source, queue.c.gather == gather)


def _finished_members(source: int, gather: int, *columns: ColumnElement[Any]) -> Select[Any]:
    return select(*columns).where(history.c.parent == source, history.c.gather == gather)


def first_unsuccessful(db: Session, source: int, gather: int) -> tuple[int, str, str] | None:
    """Its id, task and state."""
    query = _finished_members(source, gather, history.c.id, history.c.task, history.c.state)
    # Not ordered in SQL, or a planner would be tempted to walk the whole history by its key.
    return min(
        ((id, task, state) for id, task, state in db.rows(query.where(history.c.state != SUCCEEDED))), default=None
    )


def results(db: Session, source: int, gather: int) -> list[str | None]:
    """In the order of the elements."""
    return db.column(_finished_members(source, gather, history.c.result).order_by(history.c.id))


def excess(db: Session, text: str) -> str | None:
    """In words, the limit that `text` is over. A write that was tried all the same would fail for ever."""
    return None if len(text) < SMALL else _excess(db, len(text.encode()), sum(map(text.count, "\"'\\")))


def excess_of_results(db: Session, source: int, gather: int) -> str | None:
    """Likewise at the least, without reading them: they may be too large for that too."""
    size = int(db.scalar(_finished_members(source, gather, func.sum(func.length(history.c.result)))) or 0)
    return None if size < SMALL else _excess(db, size, 0)


def _excess(db: Session, size: int, escapes: int) -> str | None:
    limit, name = LARGEST_VALUE, "the store's limit for one value"
    if db.conn.dialect.name in ("mysql", "mariadb"):
        limit, name = db.fetch("SELECT @@max_allowed_packet")[0][0], "the server's max_allowed_packet"
    fits = size + escapes + REST_OF_ROW <= limit
    return None if fits else f"{size:,} bytes, too much for {name} ({limit:,} bytes): pass ids in place of the data"
