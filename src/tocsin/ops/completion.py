"""The names that a shell may complete."""

from tocsin.ops import capacity
from tocsin.store import jobs, migrate, tasks
from tocsin.store.database import Store
from tocsin.store.session import Session

MOST_NAMES = 500


def names(store: Store, kind: str, prefix: str) -> list[str]:
    def read(db: Session) -> list[str]:
        if kind == "job":  # there may be very many, so only those from the prefix on are read
            return [prefix] * bool(prefix and jobs.get(db, prefix)) + [
                job.name for job in jobs.listing(db, after=prefix or None, limit=MOST_NAMES)
            ]
        return sorted(capacity.queue_names(db) if kind == "queue" else (task.name for task in tasks.published(db)))

    if store.format() < migrate.LATEST:  # a key press must not create or upgrade a store
        return []
    return [name for name in store.read(read) if name.startswith(prefix)][:MOST_NAMES]
