"""Pausing and resuming jobs."""

from collections.abc import Sequence

from tocsin.model.pauses import Terms
from tocsin.model.rows import ENDED, JobRow, dumps, loads
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.rules import jobs as rules
from tocsin.store import named_locks
from tocsin.store.session import Session

ALL_PAUSED = "all paused"
Pause = tuple[str, int | None]  # why, and until when


def pause(work: UnitOfWork, names: Sequence[str], holder: str, terms: Terms, group: str | None = None) -> None:
    """Pausing again replaces the reason and the end."""
    why = _why(work, holder, terms)
    work.lock_jobs(names)
    for job in [work.jobs[name] for name in names if name in work.jobs]:
        work.review(job)  # so that what is due by now gets its run first
        before = (job.notes.get("holds") or {}).get(holder)
        hold(job, holder, (why, terms.until))
        if why != before:
            work.add_audit(terms.actor, "pause", job, why if group is None else f"with the group {group}, {why}")
        if before is None and job.state not in ENDED:
            work.events.append(PendingEvent("job.paused", job.name, text=why, by_call=True))


def resume(
    work: UnitOfWork, names: Sequence[str], holders: Sequence[str], actor: str | None, group: str | None = None
) -> None:
    work.lock_jobs(names)
    for job in [work.jobs[name] for name in names if name in work.jobs]:
        _lift(work, job, holders, actor, group and f"with the group {group}")


def resume_if_due(work: UnitOfWork, job: JobRow) -> None:
    if over := [holder for holder, end in (job.notes.get("held_until") or {}).items() if end <= work.due_by]:
        _lift(work, job, over, None, "the pause reached its end")


def hold(job: JobRow, holder: str, pause: Pause) -> None:
    rules.hold(job, holder, pause[0])
    _set_ends(job, [holder], pause[1])


def _lift(work: UnitOfWork, job: JobRow, holders: Sequence[str], actor: str | None, detail: str | None) -> None:
    if rules.lift_holds(job, holders, work.now):
        _set_ends(job, holders, None)
        work.add_audit(actor, "resume", job, detail)
        if not job.notes.get("holds") and job.state not in ENDED:
            work.events.append(PendingEvent("job.resumed", job.name))


def _set_ends(job: JobRow, holders: Sequence[str], until: int | None) -> None:
    ends = {**(job.notes.get("held_until") or {}), **dict.fromkeys(holders, until)}
    job.note(held_until={holder: end for holder, end in ends.items() if end is not None} or None)


def _why(work: UnitOfWork, holder: str, terms: Terms) -> str:
    if terms.until is not None:
        require_finished(work, "a pause with an end")
    return (
        terms._replace(actor=None).after("all jobs are paused") if holder == rules.EVERYTHING else terms.after("paused")
    )


def keep_for_later(work: UnitOfWork, key: str, holder: str, terms: Terms | None) -> None:
    """Store a pause for the jobs that are yet to be defined, or with no `terms` lift it."""
    if terms is None:
        named_locks.remove(work.db, key)
    else:
        why = _why(work, holder, terms)
        named_locks.put(work.db, key, why if terms.until is None else dumps([why, terms.until]))  # 1.0 reads text


def kept(db: Session, key: str = ALL_PAUSED) -> Pause | None:
    if (stored := named_locks.get(db, key)) is None:
        return None
    why, until = loads(stored, [stored, None])
    return (why, until) if until is None or until > db.now() else None
