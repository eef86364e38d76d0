"""The commands that change jobs."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli.options import who
from tocsin.cli.output import progress, say, say_records, when
from tocsin.schedules import traits

if TYPE_CHECKING:
    from tocsin.model.records import Job
    from tocsin.scheduler import Scheduler


def backfill(
    app: "Scheduler",
    job: options.JobName,
    start: Annotated[str, Argument(metavar="START", help="An ISO 8601 time, in the job's zone if it has no offset.")],
    end: Annotated[str, Argument(metavar="END", help="Likewise, and included. A date alone means its midnight.")],
    rerun: Annotated[bool, Option("--rerun", help="Also repeat the occurrences that have run.")] = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Run a job for its past occurrences that have no run."""
    with progress(f"Backfilling {job}"):
        added = app.backfill(job, start, end, rerun, actor=who(actor))
    if as_json:
        say_records(added)
    elif added:
        first, last = (when(run.scheduled_for, app.get_job(job).tz) for run in (added[0], added[-1]))
        stretch = f"from {first} to {last}" if added[1:] else f"for {first}"
        say(f"Added {counted(len(added), 'run')} of {job}, {stretch}.")
    else:
        say(f"Added no run: {job} has no past occurrence in that stretch" + ("." if rerun else " that has not run."))


def approve(
    app: "Scheduler",
    job: options.JobName,
    ttl: Annotated[str | None, Option(metavar="DURATION", help="End a recurring job after this long.")] = None,
    actor: options.Actor = None,
) -> None:
    """Let a job that is pending approval run."""
    approved = app.approve(job, actor=who(actor), ttl=ttl)
    say(f"Approved. {outlook(approved)} {_ending(approved)}")


def _ending(job: "Job") -> str:
    from tocsin.guard.answers import last_instant

    if end := last_instant(job):
        early = ", before its next occurrence" if job.state == "active" and not job.next_run_at else ""
        return f"It ends at {when(end, job.tz)}{early}."
    return "It runs once." if job.schedule and traits(job.schedule).is_one_shot else "It runs until it is removed."


def reject(app: "Scheduler", job: options.JobName, actor: options.Actor = None) -> None:
    """Refuse a job that is pending approval."""
    app.reject(job, actor=who(actor))
    say(f"Rejected {job}.")


def outlook(job: "Job") -> str:
    due = f", next due at {when(job.next_run_at, job.tz)}" if job.state == "active" and job.next_run_at else ""
    end = f" until {when(job.paused_until, job.tz)}" if job.paused_until else ""
    return f"Job {job.name} is {job.state.replace('_', ' ')}{end}{due}."
