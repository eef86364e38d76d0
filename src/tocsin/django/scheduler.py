"""The project's one scheduler, made from the setting `TOCSIN`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import django
from django.apps import apps
from django.conf import settings
from django.db import connections

from tocsin.django import test_runner, wraps
from tocsin.django.database import VENDORS, ProjectDatabase
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.handlers.tasks import Task
from tocsin.model.settings import Settings
from tocsin.scheduler import Scheduler
from tocsin.scheduler.base import runtime_of

P = ParamSpec("P")
R = TypeVar("R")
SLOTS = 10  # each may hold a connection, and PostgreSQL allows 100 in all by default


class ProjectScheduler(Scheduler):
    def _new_task(self, function: Callable[P, R], name: str | None, policy: Mapping[str, Any]) -> Task[P, R]:
        return super()._new_task(function, default_name(function) if name is None else name, policy)


def default_name(function: object) -> str | None:
    """`app_label.function`, or none for what belongs to no application."""
    config = apps.get_containing_app_config(getattr(function, "__module__", None) or "")
    name = getattr(function, "__name__", "<lambda>")
    return None if config is None or config.name == __package__ or name == "<lambda>" else f"{config.label}.{name}"


def _from_settings(database: ProjectDatabase) -> Scheduler:
    given = getattr(settings, "TOCSIN", {})
    if not isinstance(given, Mapping):
        raise BadInput(f"give a dict, not {short_repr(given)}")
    given = {str(key).lower(): value for key, value in given.items()}
    if "store" in given:
        raise BadInput('the store is one of DATABASES: name its alias as "database", in place of "store"')
    parameters = inspect.signature(Scheduler).parameters.keys()
    known = {*parameters, *Settings.model_fields, "database"} - {"store"}
    for key in given.keys() - known:
        raise BadInput(unknown("setting", key, known))
    if (alias := given.pop("database", database.alias)) not in [*connections]:
        raise BadInput(unknown("database", alias, [*connections]))
    if (vendor := connections[alias].vendor) not in VENDORS:
        raise BadInput(f"the database {alias!r} is {vendor}, and the store needs SQLite, PostgreSQL or MySQL")
    database.alias = alias
    store: Any = database
    made = ProjectScheduler(store, **{key: value for key, value in given.items() if key in parameters})
    runtime_of(made).configuration.fallbacks = {"slots": SLOTS, "tz": settings.TIME_ZONE}
    if others := {key: value for key, value in given.items() if key not in parameters}:
        runtime_of(made).override(**others)
    return made


def _build(database: Any) -> Scheduler:
    try:
        made = _from_settings(database)
    except BadInput as error:
        database.faults.append(f"settings.TOCSIN: {error}")
        made = ProjectScheduler(database)
    runtime_of(made).entry = [django.setup]
    made.wrap(wraps.around_function)
    made.wrap(wraps.around_coroutine)
    made.setup(test_runner.tests_take_turns)
    return made


database = ProjectDatabase()
app = _build(database)
"""The project's `Scheduler`, whose store is the project's database."""
