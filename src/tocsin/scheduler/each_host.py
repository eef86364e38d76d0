"""`each_host`: a declared job becomes this host's own, under the name `NAME@HOST`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tocsin.errors import BadInput
from tocsin.model.hosts import on_host
from tocsin.model.settings import Settings
from tocsin.scheduler.registry import Declaration


def name_here(name: str, options: Mapping[str, Any], settings: Settings) -> str:
    return on_host(name, settings.host_name) if options.get("each_host", settings.each_host) is True else name


def declared_here(job: Declaration, settings: Settings) -> Declaration:
    name = name_here(job.name, job.options, settings)
    return job if name == job.name else replace(job, name=name, options={**job.options, "each_host": True})


def all_declared_here(jobs: Mapping[str, Declaration], settings: Settings) -> dict[str, Declaration]:
    here: dict[str, Declaration] = {}
    for job in jobs.values():
        own = declared_here(job, settings)
        if here.setdefault(own.name, own) is not own:
            raise BadInput(f"the job {own.name!r} is declared twice, once through each_host")
    return here


def check_needs(job: Declaration, jobs: Mapping[str, Declaration], settings: Settings) -> None:
    """A job that any host may run has no host of its own in which to look for what it needs."""
    for needed in job.needs if name_here(job.name, job.options, settings) == job.name else ():
        if needed in jobs and name_here(needed, jobs[needed].options, settings) != needed:
            raise BadInput(
                f"job {job.name!r}: it needs {needed!r}, which each host has for itself: "
                f"give it each_host too, or name one host's, as in {on_host(needed, 'HOST')!r}"
            )
