"""The pause and the overrides that a host's job starts out with, because they were given to every host's."""

from collections.abc import Sequence

from tocsin._util.digests import digest
from tocsin.model.overrides import StoredOverride
from tocsin.model.rows import dumps, loads
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import named_locks


def pause_key(name: str) -> str:
    return f"paused:{digest(name)}"


def _overrides_key(name: str) -> str:
    return f"overrides:{digest(name)}"


def overrides(work: UnitOfWork, name: str) -> list[StoredOverride]:
    stored = loads(named_locks.get(work.db, _overrides_key(name)), [])
    found = [StoredOverride(*each[: len(StoredOverride._fields)]) for each in stored]
    return [each for each in found if each.until is None or each.until > work.now]


def keep_overrides(work: UnitOfWork, name: str, kept: Sequence[StoredOverride]) -> None:
    if kept:
        named_locks.put(work.db, _overrides_key(name), dumps(kept))
    else:
        named_locks.remove(work.db, _overrides_key(name))
