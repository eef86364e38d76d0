"""What `tocsin run` says first: which store it uses, and when each job is next due."""

from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from tocsin._util.log import log
from tocsin._util.wording import counted
from tocsin.cli.explaining import declared_schedule, declared_times, is_enabled
from tocsin.cli.output import when
from tocsin.cli.targets import declared, queries, runtime
from tocsin.model.queues import served_text
from tocsin.model.rows import ENDED
from tocsin.schedules import bind, to_spec, traits

if TYPE_CHECKING:
    from tocsin.model.records import Job
    from tocsin.scheduler import Scheduler

LISTED_JOBS = 20


class _NextRun(NamedTuple):
    job: str
    state: str
    due: datetime | None
    zone: str


def announce_store(app: "Scheduler") -> None:
    namespace = "" if queries(app).settings.namespace == "default" else f", namespace {queries(app).settings.namespace}"
    log.info("using the store %s%s", queries(app).store_name, namespace)
    if served := served_text(queries(app).settings.queues):
        log.info("serving the queues %s", served)


def announce_jobs(app: "Scheduler") -> None:
    settings, jobs = queries(app).settings, declared(app).catalog.manifest.jobs
    runtime(app).backend.will_start = True
    entries = [
        _declared(app, job) if job.name in jobs else _NextRun(job.name, job.state, job.next_run_at, job.tz)
        for job in app.jobs()
        # The jobs that this program no longer declares are about to be retired.
        if job.name in jobs or (job.program != settings.name and job.state not in ENDED)
    ]
    entries.sort(key=lambda entry: (entry.job not in jobs, entry.due is None, entry.due or 0))
    for name, state, due, zone in entries[:LISTED_JOBS]:
        words = f"next due at {when(due, zone)}" if state == "active" and due else state.replace("_", " ")
        log.info("job %s is %s", name, words, extra={"job": name})
    if len(entries) > LISTED_JOBS:
        log.info("and %s more: `tocsin jobs` lists them all", f"{len(entries) - LISTED_JOBS:,}")
    if not entries:
        log.info("no jobs, %s", counted(len(declared(app).overlay.registry.tasks), "task"))


def _declared(app: "Scheduler", stored: "Job") -> _NextRun:
    """The store learns of a changed declaration only when the instance starts, which it has not yet."""
    schedule = declared_schedule(app, stored.name)
    zone = schedule.tz or stored.tz
    if not is_enabled(app, stored.name):
        return _NextRun(stored.name, "disabled", None, zone)
    if traits(schedule).runs_at_start and stored.state != "paused":
        return _NextRun(stored.name, "due at each start", None, zone)
    if traits(schedule).is_on_demand:
        return _NextRun(stored.name, "run on demand", None, zone)
    unchanged = stored.schedule is not None and to_spec(bind(stored.schedule, stored.tz)) == to_spec(schedule)
    if stored.state == "paused" or (unchanged and (stored.next_run_at or stored.state == "done")):
        return _NextRun(stored.name, stored.state, stored.next_run_at, zone)
    due = next(iter(declared_times(app, stored.name, 1)), None)
    if not due and unchanged and traits(schedule).is_one_shot:  # its run is planned, and `misfire` decides on it
        return _NextRun(stored.name, "past due", None, zone)
    return _NextRun(stored.name, "active" if due else "done", due, zone)
