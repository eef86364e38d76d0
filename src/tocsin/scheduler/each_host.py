"""`each_host`: a declared job becomes this host's own, under the name `NAME@HOST`."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from tocsin.errors import BadInput
from tocsin.model.hosts import on_host
from tocsin.model.settings import Settings
from tocsin.scheduler.registry import Declaration, Registry


def name_here(name: str, options: Mapping[str, Any], settings: Settings) -> str:
    return on_host(name, settings.host_name) if options.get("each_host", settings.each_host) is True else name


def declared_here(job: Declaration, settings: Settings) -> Declaration:
    name = name_here(job.name, job.options, settings)
    return job if name == job.name else replace(job, name=name, options={**job.options, "each_host": True})


def rename(registry: Registry, actions: Iterable[str], settings: Settings) -> None:
    """`actions` name the jobs that brought a task, a command or a URL. The hosts' files may differ, so it goes too."""
    moved: dict[str, str] = {}
    for name in actions:
        if (own_name := name_here(name, registry.jobs[name].options, settings)) != name:
            task = registry.tasks[own_name] = copy(registry.tasks[name])
            task.name = moved[name] = own_name
    here: dict[str, Declaration] = {}
    for job in registry.jobs.values():
        check_needs(job, registry.jobs, settings)
        own = declared_here(job, settings)
        if own.name in here:
            raise BadInput(f"the job {own.name!r} is declared twice, once through each_host")
        here[own.name] = replace(own, task=moved[job.task]) if job.task in moved and own is not job else own
    registry.jobs = here
    for name in moved.keys() - {job.task for job in here.values()}:  # a shared job may name it too
        del registry.tasks[name]


def check_needs(job: Declaration, jobs: Mapping[str, Declaration], settings: Settings) -> None:
    """A job that any host may run has no host of its own in which to look for what it needs."""
    for needed in job.needs if name_here(job.name, job.options, settings) == job.name else ():
        if needed in jobs and name_here(needed, jobs[needed].options, settings) != needed:
            raise BadInput(
                f"job {job.name!r}: it needs {needed!r}, which each host has for itself: "
                f"give it each_host too, or name one host's, as in {on_host(needed, 'HOST')!r}"
            )
