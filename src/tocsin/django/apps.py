"""Finds the project's tasks and jobs, and has `manage.py migrate` make the store's tables."""

import sys
from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import module_has_submodule

from tocsin._util.log import log
from tocsin.django import test_runner
from tocsin.django.beat import register_sender
from tocsin.django.checks import check_project
from tocsin.django.scheduler import app, database
from tocsin.errors import BadInput
from tocsin.scheduler.base import runtime_of
from tocsin.store.database import RETRY_SECONDS
from tocsin.store.lent import LentStore

MODULES = ("tasks", "jobs")
BACKEND = "tocsin.django.TaskBackend"


class TocsinConfig(AppConfig):
    name = "tocsin.django"
    label = "tocsin"

    def ready(self) -> None:
        test_runner.note_connections()
        connection_created.connect(_wait_longer_for_sqlite)
        checks.register(check_project)
        pre_migrate.connect(_migrate_store, sender=self)
        post_migrate.connect(_clear_after_test)
        for config in apps.get_app_configs():
            for name in MODULES:
                if module_has_submodule(config.module, name):
                    _discover(f"{config.name}.{name}")
        register_sender()


def _discover(name: str) -> None:
    try:
        module = import_module(name)
        if any(each.get("BACKEND") == BACKEND for each in getattr(settings, "TASKS", {}).values()):
            from tocsin.django.task_backend import register_all

            register_all(module)
    except BadInput as error:
        database.faults.append(f"{name}: {error}")
        log.error("%s: %s", name, error)
        if name not in sys.modules:
            _forget(name)


def _forget(module: str) -> None:
    """Whoever imports it next should meet the real error, and not that its first task is registered twice."""
    registry = runtime_of(app).declarations.registry
    registry.tasks = {name: task for name, task in registry.tasks.items() if task.function.__module__ != module}
    registry.jobs.clear()  # a project with a fault runs none


def _wait_longer_for_sqlite(connection: Any, **_: Any) -> None:
    """SQLite has no queue for its lock, so among busy handlers a writer can miss its turn for the default 5 s."""
    if connection.vendor == "sqlite" and connection.alias == database.alias:
        options = connection.settings_dict["OPTIONS"]
        if "timeout" not in options and "busy_timeout" not in options.get("init_command", "").lower():
            connection.connection.execute(f"PRAGMA busy_timeout = {RETRY_SECONDS * 1000}")


def _migrate_store(using: str, **_: Any) -> None:
    """Before the project's own migrations, which may add jobs."""
    if using == database.alias:
        backend = runtime_of(app).backend
        backend.reset()  # a test runner has just named another database
        backend.store.open()
        backend.close()


def _clear_after_test(app_config: AppConfig, using: str, **details: Any) -> None:
    """After a `TransactionTestCase`, `flush` empties the models' tables and signals each application, with no plan."""
    if using == database.alias and "plan" not in details and test_runner.is_active():
        first = next(config for config in apps.get_app_configs() if config.models_module)
        if app_config is first and isinstance(store := runtime_of(app).backend.store, LentStore):
            store.clear()
