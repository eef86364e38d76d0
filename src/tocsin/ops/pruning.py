"""Deleting what is past its retention, in batches small enough to hold nobody up.

A job that someone has locked is left for the next pass, since a caller's transaction may hold it for long.
"""

from collections.abc import Callable, Iterator
from functools import partial

from tocsin._util.times import micros
from tocsin.errors import TocsinError
from tocsin.model.policy import load_policy
from tocsin.model.rows import DAWN
from tocsin.ops.transactions import TransactionRunner
from tocsin.store import buckets, groups, jobs, messages, pruning, tasks
from tocsin.store.pruning import Old
from tocsin.store.runs import OCCURRENCE_KINDS, Place
from tocsin.store.session import Session

BATCH = 2000


def prune(transactions: TransactionRunner, retention: int) -> Iterator[None]:
    """One pass over the store, which yields after each batch. `retention` is for what has no policy of its own."""
    store = transactions.store
    now, task = store.read(lambda db: db.now()), ""
    cutoff = now - retention
    # Jobs first, since each keeps its last run.
    while names := store.read(lambda db: pruning.ended_jobs(db, cutoff, BATCH)):
        if not store.write(partial(_delete_jobs, names=names, cutoff=cutoff)):
            break
        yield
    while (found := store.read(partial(_next_task, after=task, default=retention))) is not None:
        task, own_cutoff = found[0], now - found[1]
        yield from _prune_runs(transactions, partial(pruning.old_runs, task=task, cutoff=own_cutoff), own_cutoff)
    yield from _prune_runs(transactions, partial(pruning.expired_runs, now=now), cutoff)
    while ids := store.read(lambda db: pruning.old_audit(db, cutoff, BATCH)):
        store.write(partial(pruning.delete_audit, ids=ids))
        yield
    while ids := store.read(lambda db: messages.old(db, cutoff, BATCH)):
        store.write(partial(messages.remove, ids=ids))
        yield
    while stale := store.read(lambda db: buckets.stale(db, now, BATCH)):
        store.write(partial(buckets.remove_stale, keys=stale, now=now))
        yield


def vacuum(transactions: TransactionRunner) -> None:
    transactions.store.write(pruning.vacuum, atomic=False)


def _next_task(db: Session, after: str, default: int) -> tuple[str, int] | None:
    task = pruning.next_task(db, after)
    if task is None:
        return None
    try:
        own = [load_policy(row.policy).retention for row in tasks.published(db, [task])]
    except TocsinError:
        own = []
    return task, micros(own[0]) if own and own[0] is not None else default


def _prune_runs(transactions: TransactionRunner, find: Callable[..., list[Old]], cutoff: int) -> Iterator[None]:
    after: Place = (DAWN, 0)
    while old := transactions.store.read(partial(find, after=after, limit=BATCH)):
        after = (old[-1].place, old[-1].id)
        old, sources = transactions.store.read(partial(_prunable, old=old, cutoff=cutoff))
        for source in sources:
            while deleted := transactions.store.write(partial(_delete_members, source=source)):
                yield
            if deleted is None:
                old = [run for run in old if run.id != source]
        if old:
            transactions.store.write(partial(_delete_runs, old=old))
        yield


def _prunable(db: Session, old: list[Old], cutoff: int) -> tuple[list[Old], set[int]]:
    """All but each job's last run and the source of a group that is not over; and which of them are sources."""
    sources = pruning.group_sources(db, [run.id for run in old])
    last_runs = pruning.last_runs(db, sorted({run.job for run in old if run.job}))
    kept = last_runs | {source for source in sources if not pruning.is_group_over(db, source, cutoff)}
    return [run for run in old if run.id not in kept], sources - kept


def _delete_members(db: Session, source: int) -> int | None:
    """None if `retry` has just brought the group back to life."""
    groups.lock_source(db, source)
    return None if pruning.is_group_going(db, source) else pruning.delete_members(db, source, BATCH)


def _delete_runs(db: Session, old: list[Old]) -> None:
    newest: dict[str, int] = {}
    for run in old:
        if run.job and run.kind in OCCURRENCE_KINDS:
            newest[run.job] = max(run.listed_at, newest.get(run.job, DAWN))
    owners = jobs.lock(db, newest.keys(), skip_locked=True)
    busy = jobs.existing(db, newest.keys() - {job.name for job in owners})
    for job in owners:
        job.note(pruned_through=max(newest[job.name], job.notes.get("pruned_through") or DAWN))
    jobs.rewrite(db, owners)
    pruning.delete_runs(db, [run.id for run in old if run.job not in busy])


def _delete_jobs(db: Session, names: list[str], cutoff: int) -> int:
    locked = jobs.lock(db, names, skip_locked=True)
    ended = [job.name for job in locked if job.ended_at is not None and job.ended_at < cutoff]
    jobs.remove(db, ended)
    return len(ended)
