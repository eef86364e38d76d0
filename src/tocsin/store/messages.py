"""Statements on messages. One is *free* until a run has received it."""

from collections.abc import Sequence

from sqlalchemy import Select, delete, literal_column, select, update

from tocsin.model.steps import MessageRow
from tocsin.store.session import Session, chunks
from tocsin.store.snapshots import current_ids
from tocsin.store.tables import messages


def add(db: Session, message: MessageRow) -> None:
    db.insert_numbered(messages, [message])


def has_key(db: Session, topic: str, key: str) -> bool:
    same = db.ours(messages), messages.c.dedupe_key == key, messages.c.topic == topic
    return bool(current_ids(db, lambda each: each.rows(select(messages.c.id).where(*same))))


def new(db: Session, after: int, limit: int) -> list[tuple[int, str]]:
    """Each one's id and topic."""
    wanted = db.ours(messages), messages.c.is_new == literal_column("1"), messages.c.id > after
    query = select(messages.c.id, messages.c.topic).where(*wanted).order_by(messages.c.id).limit(limit)
    return [(message_id, topic) for message_id, topic in db.rows(query)]


def mark_seen(db: Session, ids: Sequence[int]) -> None:
    for piece in chunks(ids):
        db.execute(update(messages).where(db.among(messages.c.id, piece)).values(is_new=None))


def _oldest_free(db: Session, topic: str, sent_by: int | None) -> Select[int]:
    query = select(messages.c.id).where(db.ours(messages), messages.c.topic == topic, messages.c.run_id.is_(None))
    return (query if sent_by is None else query.where(messages.c.sent_at <= sent_by)).order_by(messages.c.id).limit(1)


def has_free(db: Session, topic: str, sent_by: int | None) -> bool:
    return bool(db.column(_oldest_free(db, topic, sent_by)))


def take(db: Session, topic: str, sent_by: int | None, run_id: int) -> str | None:
    """Give the run the oldest free message, and return its value.

    Found first and locked by id: on MySQL a locking search would wait for a sender's open transaction.
    """
    while found := db.column(_oldest_free(db, topic, sent_by)):
        this = messages.c.id == found[0]
        if db.execute(update(messages).where(this, messages.c.run_id.is_(None)).values(run_id=run_id)):
            value: str = db.scalar(select(messages.c.value).where(this))
            return value
    return None


def old(db: Session, cutoff: int, limit: int) -> list[int]:
    query = select(messages.c.id).where(db.ours(messages), messages.c.sent_at < cutoff)
    return db.column(query.order_by(messages.c.sent_at).limit(limit))


def remove(db: Session, ids: Sequence[int]) -> None:
    for piece in chunks(ids):
        db.execute(delete(messages).where(db.among(messages.c.id, piece)))
