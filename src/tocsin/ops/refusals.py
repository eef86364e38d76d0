"""Tells a write that the store will never take from a store that is unwell. Only the first is ever given up."""

from contextlib import suppress

from tocsin.errors import StoreError
from tocsin.store import named_locks
from tocsin.store.database import Store
from tocsin.store.failures import is_transient

# In a row. A connection that keeps breaking can look like a refusal, but hardly so often.
MAX_REFUSALS = 10


def is_refusal(store: Store, error: Exception) -> bool:
    """Whether the write itself seems to be at fault, as the store takes another."""
    if not is_transient(store.location, error):
        with suppress(StoreError):
            store.write(lambda db: named_locks.put(db, "probe", str(db.now())))
            return True
    return False
