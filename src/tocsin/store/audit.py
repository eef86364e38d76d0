"""Statements on the audit trail."""

from collections.abc import Sequence

from tocsin.model.rows import AuditRow
from tocsin.store.hints import select_unindexed
from tocsin.store.session import Session
from tocsin.store.tables import STORED_FIELDS, audit

_WRITTEN = tuple(name for name in STORED_FIELDS[audit] if name != "id")


def add(db: Session, entries: Sequence[AuditRow]) -> None:
    db.write(audit, _WRITTEN, entries, "insert")


def listing(db: Session, job: str | None, before: int | None, limit: int) -> list[AuditRow]:
    query = select_unindexed(db, audit) if job is None else db.select(audit, audit.c.job == job)
    if before is not None:
        query = query.where(audit.c.id < before)
    return db.load(AuditRow, query.order_by(audit.c.id.desc()).limit(limit))
