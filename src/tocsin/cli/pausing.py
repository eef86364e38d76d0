"""`tocsin pause` and `tocsin resume`: of jobs, and of a queue, a task or a host."""

import time
from collections.abc import Callable
from functools import partial
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tocsin._util.outages import Poller
from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli.job_changes import outlook
from tocsin.cli.options import who
from tocsin.cli.output import progress, say
from tocsin.cli.targets import queries
from tocsin.errors import BadInput, Conflict, unknown

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler

POLL_SECONDS = 0.5

AnyJob = Annotated[str | None, Argument(metavar="[JOB]", help="The job's name.")]
Group = Annotated[str | None, Option("--group", metavar="NAME", help="The jobs of this group.")]
Everything = Annotated[bool, Option("--all", help="All jobs, also those that are defined later.")]
Queue = Annotated[str | None, Option("--queue", metavar="NAME", help="Every run in this queue.")]
Task = Annotated[str | None, Option("--task", metavar="NAME", help="Every run of this task.")]
Host = Annotated[str | None, Option("--host", metavar="NAME", help="Every instance on this host.")]


def pause(
    app: "Scheduler",
    job: AnyJob = None,
    group: Group = None,
    everything: Everything = False,
    queue: Queue = None,
    task: Task = None,
    host: Host = None,
    wait: Annotated[
        bool, Option("--wait", help="Wait until the queue, task or host has nothing running, however long it takes.")
    ] = False,
    lasts: options.For = None,
    until: options.Until = None,
    reason: options.Reason = None,
    actor: options.Actor = None,
) -> None:
    """Keep jobs from starting scheduled runs, or a queue, task or host from starting any run."""
    held = _held(job, group, everything, queue=queue, task=task, host=host)
    if wait and not held:
        raise BadInput("--wait goes with --queue, --task or --host")
    terms: dict[str, Any] = {"until": options.end(lasts, until), "reason": reason}
    known_queues = [] if queue is None else queries(app).queue_names()  # before the pause makes it one of them
    _switch(partial(app.pause, **terms), partial(app.pause_all, **terms), job, group, held, actor)
    end = f" for {lasts}" if lasts else f" until {until}" if until else ""
    say(_outlooks(app, job) if job else f"Paused {_many(group, held)}{end}.")
    if host is not None:
        _warn_if_absent(app, host)
    if queue is not None and queue not in known_queues:
        say(f"Warning: no task names it, so this may be an {unknown('queue', queue, known_queues)}", err=True)
    if wait:
        _drain(app, *held.popitem())


def resume(
    app: "Scheduler",
    job: AnyJob = None,
    group: Group = None,
    everything: Everything = False,
    queue: Queue = None,
    task: Task = None,
    host: Host = None,
    actor: options.Actor = None,
) -> None:
    """Undo a pause."""
    held = _held(job, group, everything, queue=queue, task=task, host=host)
    if held and not held.items() & queries(app).holds():
        say(f"Nothing changed: {_many(group, held)} is not paused. `tocsin status` lists what is.")
        return
    _switch(app.resume, app.resume_all, job, group, held, actor)
    say(_outlooks(app, job) if job else f"Resumed {_many(group, held)}.")
    if everything and (left := app.jobs(state="paused")):
        say(f"{counted(len(left), 'job')} had a pause of its own, which stays: see `tocsin jobs --state paused`.")
    for kind, name in queries(app).holds() if everything else ():
        say(f"The {kind} {name} stays paused: `tocsin resume --{kind} {quote(name)}` lifts that.")


def _outlooks(app: "Scheduler", job: str) -> str:
    return "\n".join(map(outlook, queries(app).jobs_meant_by(job)))


def _held(job: str | None, group: str | None, everything: bool, **others: str | None) -> dict[str, Any]:
    """The queue, task or host that was chosen, by its kind. Empty if jobs were."""
    held = {kind: name for kind, name in others.items() if name is not None}
    if (job is not None) + (group is not None) + everything + len(held) != 1:
        raise BadInput("give exactly one of a job's name, --group, --all, --queue, --task and --host")
    return held


def _switch(
    some: Callable[..., None],
    every: Callable[..., None],
    job: str | None,
    group: str | None,
    held: dict[str, Any],
    actor: str | None,
) -> None:
    with progress("Changing jobs"):
        if job is None and group is None and not held:
            every(actor=who(actor))
        else:
            some(job, group=group, actor=who(actor), **held)


def _many(group: str | None, held: dict[str, Any]) -> str:
    for kind, name in held.items():
        return f"the {kind} {name}"
    return "all jobs" if group is None else f"the jobs of the group {group}"


def _warn_if_absent(app: "Scheduler", host: str) -> None:
    """A host may be paused before it starts, but a misspelt one would look drained."""
    from tocsin.model.hosts import without_pid

    live = {without_pid(instance.host) for instance in queries(app).instances() if instance.live}
    if host not in live:
        say(f"Warning: no live instance is there, so this may be an {unknown('host', host, live)}", err=True)


def _drain(app: "Scheduler", kind: str, name: str) -> None:
    time.sleep(POLL_SECONDS)  # a claim that began before the pause may have yet to commit
    poller, count = Poller(), partial(queries(app).count_running, kind, name)
    if running := poller.poll(count, 0):
        say(f"Waiting for {counted(running, 'run')} to end.", err=True)

    def is_busy() -> bool:
        left = count()
        if (kind, name) not in queries(app).holds():
            raise Conflict(f"the {kind} {name} is not drained: its pause has ended or was lifted, so runs start again")
        return left > 0

    with progress(f"Draining the {kind} {name}"):
        while poller.poll(is_busy, True):
            time.sleep(POLL_SECONDS)
    say(f"The {kind} {name} has nothing running.")
