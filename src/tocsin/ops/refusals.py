"""Tells a write that the store will never take from a store that is unwell."""

from contextlib import suppress

from tocsin.errors import StoreError
from tocsin.store import named_locks
from tocsin.store.database import Store

# In a row, while the store takes other writes. A connection that keeps breaking can look so, but hardly this often.
MAX_REFUSALS = 10


def takes_writes(store: Store) -> bool:
    with suppress(StoreError):
        store.write(lambda db: named_locks.put(db, "probe", str(db.now())))
        return True
    return False
