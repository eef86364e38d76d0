"""From what is registered and set to what the engine runs and the store is told."""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from zlib import crc32

from tocsin._util.times import format_duration
from tocsin.actions.notify import mailer, notifier
from tocsin.engine.catalog import Catalog, Entry
from tocsin.errors import BadInput, unknown
from tocsin.handlers.app import Wrap
from tocsin.handlers.handler import Handler, traits_of
from tocsin.model.alerting import MAILER, is_chosen
from tocsin.model.definitions import Manifest
from tocsin.model.policy import options_text, read_names
from tocsin.model.settings import Settings
from tocsin.scheduler.registry import Registry
from tocsin.schedules import for_job, traits


def _described(task: Handler) -> str:
    """Its schema, with its docstring for the dashboard. That of an action's class says nothing of the task."""
    doc = inspect.getdoc(task.function) if inspect.isroutine(task.function) else None
    return json.dumps({"description": doc} | json.loads(task.arguments.schema)) if doc else task.arguments.schema


def build_catalog(registry: Registry, settings: Settings, wraps: Sequence[Wrap]) -> Catalog:
    notifiers: dict[str, Handler] = {MAILER: mailer(settings.mail)} if settings.mail else {}

    def without_urls(options: Mapping[str, Any]) -> dict[str, Any]:
        """A URL stays in this program, behind a task that only sends to it. The store learns that task's name."""
        if options.get("notify") is None:
            return dict(options)
        targets = []
        for target in read_names(options["notify"]):
            if "://" in target:
                task = notifier(target)
                notifiers[target := task.name] = task
            targets.append(target)
        return {**options, "notify": targets}

    inherited = without_urls({"retention": format_duration(settings.retention), "notify": settings.notify})
    if settings.notify_on is not None:
        inherited["notify_on"] = settings.notify_on
    entries = {}
    for name, job in registry.jobs.items():
        registry.check_pool_of(f"job {name!r}", job.options)
    for name, task in registry.tasks.items():
        own = without_urls((settings.defaults or {}) | task.options)
        registry.check_pool_of(f"task {name!r}", own)
        options = inherited | {key: value for key, value in own.items() if value is not None}
        entries[name] = Entry(task, options_text(options), registry.pipes.get(name, ()))
    jobs = {
        name: replace(job, options=without_urls(job.options)).define(
            registry.tasks.get(job.task), settings.tz, settings.sizes
        )
        for name, job in registry.jobs.items()
    }
    for name in set(settings.tasks or ()) - entries.keys():
        raise BadInput(f"bad setting tasks: {unknown('task', name, entries)}")
    takes = [*(entries if settings.tasks is None else settings.tasks), *notifiers] if settings.work else []
    entries |= {name: Entry(task, options_text(task.options)) for name, task in notifiers.items()}
    published = {name: (_described(entry.handler), entry.policy) for name, entry in entries.items()}
    actions = {name: traits_of(task.function).does for name, task in registry.tasks.items()}
    # Short, so that they say little about a command that holds a password.
    digests = {name: f"{crc32(does.encode(errors='replace')) >> 8:06x}" for name, does in actions.items() if does}
    return Catalog(
        entries,
        Manifest(
            published,
            jobs,
            takes,
            [name for name, job in registry.jobs.items() if job.pinned],
            registry.pools,
            digests,
            inherited["notify"] if is_chosen("instance.gone", settings.notify_on) else (),
        ),
        {
            name: for_job(job.schedule, name)
            for name, job in registry.jobs.items()
            if not traits(job.schedule).is_storable
        },
        tuple(wraps),
        inherited["notify"],
    )
