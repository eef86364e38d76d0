"""Statements on the index of tags. A run's own tags are in its notes."""

from collections.abc import Sequence

from sqlalchemy import delete

from tocsin.model.rows import RunRow, TagRow
from tocsin.store.session import Session, chunks
from tocsin.store.tables import tags


def add(db: Session, runs: Sequence[RunRow], names: Sequence[str]) -> None:
    db.insert(tags, [TagRow(run.id, name, run.listed_at) for run in runs for name in names])


def remove(db: Session, ids: Sequence[int]) -> None:
    for piece in chunks(ids):
        db.execute(delete(tags).where(db.among(tags.c.run_id, piece)))
