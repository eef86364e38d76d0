"""The stored pools. Each is a named lock, whose value holds its limits."""

from collections.abc import Mapping

from tocsin.model.policy import Policy, load_policy
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.store import buckets, named_locks
from tocsin.store.session import Session

PREFIX = "pool:"


def limits_of(db: Session, name: str) -> Policy | None:
    stored = named_locks.get(db, PREFIX + name)
    return None if stored is None else load_policy(stored)


def try_lock(db: Session, name: str) -> bool:
    return named_locks.try_lock(db, PREFIX + name)


def are_published(db: Session, pools: Mapping[str, str]) -> bool:
    return all(named_locks.get(db, PREFIX + name) == limits for name, limits in pools.items())


def publish(work: UnitOfWork, pools: Mapping[str, str], *, replace: bool) -> None:
    """A pool that no program declares any more keeps its last limits, for the runs and jobs that still name it."""
    for name, limits in sorted(pools.items()):
        stored = named_locks.get(work.db, PREFIX + name)
        if stored is None or (replace and stored != limits):
            require_finished(work, "a pool", f"pool {name!r}")
            named_locks.put(work.db, PREFIX + name, limits)
            buckets.reopen_pooled(work.db)
            work.topics.add("work")
