"""Statements on the audit trail."""

from collections.abc import Collection, Sequence

from sqlalchemy import or_, select

from tocsin.model.rows import AuditRow
from tocsin.store.hints import contains, select_unindexed
from tocsin.store.session import Session
from tocsin.store.tables import STORED_FIELDS, audit

SCANNED = 100_000
_WRITTEN = tuple(name for name in STORED_FIELDS[audit] if name != "id")


def add(db: Session, entries: Sequence[AuditRow]) -> None:
    db.write(audit, _WRITTEN, entries, "insert")


def listing(db: Session, job: str | None, before: int | None, limit: int) -> list[AuditRow]:
    query = select_unindexed(db, audit) if job is None else db.select(audit, audit.c.job == job)
    if before is not None:
        query = query.where(audit.c.id < before)
    return db.load(AuditRow, query.order_by(audit.c.id.desc()).limit(limit))


def latest_since(db: Session, job: str, after: int, actions: Collection[str]) -> AuditRow | None:
    query = db.select(audit, audit.c.job == job).where(audit.c.id > after, audit.c.action.in_(actions))
    return next(iter(db.load(AuditRow, query.order_by(audit.c.id.desc()).limit(1))), None)


def search(
    db: Session, text: str, job: str | None, before: int | None, limit: int
) -> tuple[list[AuditRow], int | None]:
    """Among the next `SCANNED` entries. If it stopped before its page was full, also the last id that it read."""
    scope = [audit.c.job == job] * (job is not None) + ([] if before is None else [audit.c.id < before])
    edge = db.scalar(select(audit.c.id).where(*scope).order_by(audit.c.id.desc()).offset(SCANNED - 1).limit(1))
    has_text = or_(*(contains(db, audit.c[name], text) for name in ("job", "actor", "action", "detail")))
    query = select_unindexed(db, audit).where(*scope, audit.c.id >= (edge or 0), has_text)
    found = db.load(AuditRow, query.order_by(audit.c.id.desc()).limit(limit))
    return found, edge if len(found) < limit else None
