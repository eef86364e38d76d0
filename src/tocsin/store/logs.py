"""Statements on attempts' logs."""

from collections.abc import Sequence

from sqlalchemy import delete, func, or_, select

from tocsin.model.rows import LogRow
from tocsin.store.session import Session, chunks
from tocsin.store.tables import logs


def last_attempt(db: Session, run_id: int) -> int:
    """The number of the last that has a log, or 0."""
    return db.scalar(select(func.max(logs.c.attempt)).where(logs.c.run_id == run_id)) or 0


def add(db: Session, rows: Sequence[LogRow]) -> None:
    db.insert(logs, rows)


def after(db: Session, run_id: int, attempt: int, offset: int, *, only: bool, limit: int) -> list[LogRow]:
    """From that offset of that attempt on; with `only`, no later attempt's."""
    attempts = logs.c.attempt == attempt if only else logs.c.attempt >= attempt
    query = db.select(logs, logs.c.run_id == run_id, attempts, or_(logs.c.attempt > attempt, logs.c.end_byte > offset))
    return db.load(LogRow, query.order_by(logs.c.attempt, logs.c.start_byte).limit(limit))


def last_pieces(db: Session, run_id: int, attempt: int, size: int) -> list[LogRow]:
    its = logs.c.run_id == run_id, logs.c.attempt == attempt
    end = db.scalar(select(logs.c.end_byte).where(*its).order_by(logs.c.start_byte.desc()).limit(1)) or 0
    return db.load(LogRow, db.select(logs, *its, logs.c.start_byte >= end - size).order_by(logs.c.start_byte))


def attempts(db: Session, run_id: int) -> list[int]:
    """The numbers of those that have a log."""
    query = select(logs.c.attempt).where(logs.c.run_id == run_id, logs.c.start_byte == 0)
    return db.column(query.order_by(logs.c.attempt))


def remove_pieces(db: Session, run_id: int, attempt: int, starts: range) -> None:
    among = logs.c.start_byte.between(starts.start, starts.stop - 1)
    db.execute(delete(logs).where(logs.c.run_id == run_id, logs.c.attempt == attempt, among))


def remove_attempts(db: Session, run_id: int, through: int) -> None:
    db.execute(delete(logs).where(logs.c.run_id == run_id, logs.c.attempt <= through))


def remove(db: Session, ids: Sequence[int]) -> None:
    for piece in chunks(ids):
        db.execute(delete(logs).where(db.among(logs.c.run_id, piece)))


def tail(db: Session, run_id: int, pieces: int) -> str:
    """The end of its last attempt's log."""
    query = db.select(logs, logs.c.run_id == run_id).order_by(logs.c.attempt.desc(), logs.c.start_byte.desc())
    rows = db.load(LogRow, query.limit(pieces))
    return "".join(row.content for row in reversed(rows) if row.attempt == rows[0].attempt)
