"""Pausing and editing the jobs `NAME@HOST` of all hosts by their `NAME`, also for hosts that come later."""

from collections.abc import Callable

from tocsin.model.hosts import shared_name
from tocsin.model.overrides import StoredOverride, overrides_of, without
from tocsin.model.pauses import Terms
from tocsin.model.rows import JobRow
from tocsin.ops import editing, later_hosts, pauses
from tocsin.ops.instances import MEMBERSHIP
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.jobs import HOLDERS, OPERATOR
from tocsin.store import jobs, named_locks
from tocsin.store.session import Session


def meant_by(db: Session, name: str) -> list[JobRow]:
    """Each host's job, or else the one job of that name. While a deploy turns the one into the others, all of them."""
    if not (own := [job for job in jobs.of_each_host(db, name) if job.state != "retired"]):
        return [jobs.require(db, name)]
    return own + [job for job in [jobs.get(db, name)] if job and job.state != "retired"]


def _lock(work: UnitOfWork, name: str) -> tuple[list[str], bool]:
    """The names that are meant, and whether they are of each host. Then no host can join before the commit."""
    if is_shared := meant_by(work.db, name)[0].name != name:
        named_locks.lock(work.db, MEMBERSHIP)
    return [job.name for job in meant_by(work.db, name)] if is_shared else [name], is_shared


def _with_retired(work: UnitOfWork, name: str, names: list[str]) -> list[str]:
    """A retired one may come back with its host."""
    return sorted({*names, *(job.name for job in jobs.of_each_host(work.db, name))})


def _if_last(work: UnitOfWork, name: str, has_it: Callable[[JobRow], object]) -> str | None:
    """The name for all hosts, if undoing something for `name` leaves no host's job with it.

    Later hosts must then not get it either, since nothing would show that it is still in force.
    """
    first = meant_by(work.db, name)[0]
    if first.name != name:
        return name
    if (shared := shared_name(name, first.policy)) == name:
        return None
    named_locks.lock(work.db, MEMBERSHIP)
    others = (job for job in jobs.of_each_host(work.db, shared) if job.name != name and job.state != "retired")
    return None if any(map(has_it, others)) else shared


def pause(work: UnitOfWork, name: str, terms: Terms) -> None:
    names, is_shared = _lock(work, name)
    if is_shared:
        pauses.keep_for_later(work, later_hosts.pause_key(name), OPERATOR, terms)
    pauses.pause(work, _with_retired(work, name, names), OPERATOR, terms)


def resume(work: UnitOfWork, name: str, actor: str | None) -> None:
    names, _ = _lock(work, name)
    if shared := _if_last(work, name, lambda job: OPERATOR in (job.notes.get("holds") or ())):
        pauses.keep_for_later(work, later_hosts.pause_key(shared), OPERATOR, None)
    pauses.resume(work, _with_retired(work, name, names), HOLDERS, actor)


def update(work: UnitOfWork, name: str, edit: editing.Edit) -> JobRow:
    """Returns the first of the jobs."""
    names, is_shared = _lock(work, name)
    first, *_ = [editing.update(work, each, edit) for each in names]
    if is_shared:
        newest: StoredOverride = overrides_of(first)[-1]
        earlier = without(later_hosts.overrides(work, name), newest.changes, only_timed=newest.until is not None)
        later_hosts.keep_overrides(work, name, [*earlier, newest])
    return first


def reset(work: UnitOfWork, name: str, actor: str | None) -> JobRow:
    names, _ = _lock(work, name)
    if shared := _if_last(work, name, overrides_of):
        later_hosts.keep_overrides(work, shared, [])
    for each in _with_retired(work, name, names):
        editing.reset(work, each, actor)
    return work.jobs[names[0]]
