"""`needs`: whether the runs that an occurrence depends on have succeeded."""

from collections.abc import Mapping, Sequence

from tocsin.errors import TocsinError
from tocsin.model.definitions import stored_schedule
from tocsin.model.hosts import on_host
from tocsin.model.policy import load_policy
from tocsin.model.rows import FINISHED, SUCCEEDED, JobRow, RunRow
from tocsin.rules.dependencies import Need
from tocsin.rules.jobs import EVERYTHING
from tocsin.rules.snapshot import is_on_schedule
from tocsin.rules.timeline import Timeline
from tocsin.rules.troubles import is_for_blackout
from tocsin.store import jobs, runs
from tocsin.store.session import Session


def need_of(db: Session, needed: Sequence[str], run: RunRow, *, locked: Mapping[str, JobRow]) -> Need | None:
    """Why the run cannot start, if it cannot. `locked` holds the jobs that this transaction may have changed."""
    needed = [_on_its_host(db, name, run.only_host, locked) for name in needed] if run.only_host else needed
    open_needs = [need for name in needed if (need := _need(db, name, run, locked.get(name)))]
    return min(open_needs, key=lambda need: ("unmet", "running", "pending").index(need.status), default=None)


def _on_its_host(db: Session, name: str, host: str, locked: Mapping[str, JobRow]) -> str:
    """The same host's job of that name if there is one, whichever program declares it."""
    own = locked.get(on_host(name, host)) or jobs.get(db, on_host(name, host))
    return name if own is None or own.state == "retired" else own.name


def _need(db: Session, name: str, dependant: RunRow, changed: JobRow | None) -> Need | None:
    # The cursor comes from the store, like the runs. The state may have been changed by this transaction.
    job, through = jobs.get(db, name), dependant.scheduled_for
    if job is None:
        return Need("unmet" if changed is None else "pending", name)
    state = _state(changed or job)
    stopped = state not in ("active", "done")
    newest = runs.newest_occurrence(db, name, through, overlaps=True)
    reached = max((run.notes.get("until") or run.scheduled_for for run in newest), default=None)
    occurrence = _latest_occurrence(job, through)
    if occurrence is not None and (reached is None or reached < occurrence):
        return Need("pending" if state == "active" and job.floor < occurrence else "unmet", name)
    if newest and all(run.reason == "overlap" for run in newest):
        newest = runs.newest_occurrence(db, name, through, overlaps=False)
    unmet = Need("unmet", name, newest[0].id if newest else None)
    # A pause stops the timetable downstream too, but no backfill or retry, which a person has asked for.
    if stopped and is_on_schedule(dependant):
        return unmet
    for run in newest:  # a rerun is waited for, even if the occurrence has succeeded before
        if run.state not in FINISHED and run.started_at is not None:
            return Need("running", name, run.id)
        if run.state not in FINISHED and not (stopped and is_on_schedule(run)):
            return Need("pending", name, run.id)
    if any(run.state == SUCCEEDED for run in newest):
        return None
    return unmet._replace(is_blackout=bool(newest) and all(map(is_for_blackout, newest)))


def _state(job: JobRow) -> str:
    """As its next review will have it. `pause_all` does not count, since `resume_all` lifts it job by job."""
    if job.state not in ("active", "paused"):
        return job.state
    return "paused" if (job.notes.get("holds") or {}).keys() - {EVERYTHING} else "active"


def _latest_occurrence(job: JobRow, through: int) -> int | None:
    """None where the schedule alone cannot tell; the job's runs then do."""
    try:
        timeline = Timeline(job, stored_schedule(job.schedule), load_policy("{}", job.policy))
        return None if timeline.delay else timeline.latest(through)
    except TocsinError:
        return None
