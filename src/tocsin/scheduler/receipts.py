"""What the dashboard remembers in the store: the forms that it has acted on, and the sessions that have ended."""

from datetime import timedelta

from tocsin._util.times import micros
from tocsin.scheduler.base import Base, runtime_of
from tocsin.store import receipts
from tocsin.store.session import Session


class Receipts:
    def __init__(self, app: Base, lifetime: timedelta) -> None:
        self._store = runtime_of(app).backend.store
        self._lifetime = micros(lifetime)

    def get(self, name: str) -> str | None:
        return self._store.read(lambda db: receipts.get(db, name))

    def add(self, name: str, value: str) -> str | None:
        """Store it, unless there is one already, which is then returned."""
        return self._store.write(lambda db: receipts.add(db, name, value, self._lifetime))

    def put(self, name: str, value: str) -> None:
        def put(db: Session) -> None:
            receipts.put(db, name, value, self._lifetime)
            receipts.prune(db)

        self._store.write(put)

    def remove(self, name: str) -> None:
        self._store.write(lambda db: receipts.remove(db, name))
