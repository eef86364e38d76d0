"""`manage.py tocsin import-beat`: django-celery-beat's rows as added jobs."""

import json
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.db import transaction
from django.utils import timezone

from tocsin.actions.celery import Celery
from tocsin.django.scheduler import app, database
from tocsin.errors import BadInput, NotFound
from tocsin.model.records import Job
from tocsin.scheduler.base import runtime_of
from tocsin.schedules import Every, Once, Schedule, from_celery

SENDER = "celery.send_task"


def register_sender() -> None:
    """If the project has a Celery application. Only the thread that made it knows it as the current one."""
    if "celery.app.base" not in sys.modules:
        return
    from celery.app import app_or_default

    def send_task(task: str, args: list[Any] = [], kwargs: dict[str, Any] = {}, options: dict[str, Any] = {}) -> str:  # noqa: B006
        return Celery(celery_app, task, args=args, **options)(**kwargs)

    if (celery_app := app_or_default()).main != "default":
        app.task(send_task, name=SENDER)


def import_rows(*, dry_run: bool) -> list[tuple[str, Job | str | BadInput]]:
    """By each row's name: its job, why it needs none, or why it cannot have one."""
    if not apps.is_installed("django_celery_beat"):
        raise BadInput("import-beat reads django-celery-beat's tables: keep it in INSTALLED_APPS until it has run")
    with transaction.atomic(database.alias):
        outcomes = [*_import_each()]
        transaction.set_rollback(dry_run, database.alias)
    return outcomes


def _import_each() -> Iterator[tuple[str, Job | str | BadInput]]:
    for row in apps.get_model("django_celery_beat", "PeriodicTask").objects.order_by("name"):
        try:
            yield row.name, _why_not_needed(row) or _add(row)
        except BadInput as error:
            yield row.name, error


def _why_not_needed(row: Any) -> str | None:
    if row.expires and row.expires <= timezone.now():
        return "it has expired"
    if row.one_off and (row.total_run_count or (row.last_run_at and not row.enabled)):
        return "it was to run once, and has"
    if row.clocked and not row.enabled and row.clocked.clocked_time <= timezone.now():
        return "it is disabled, and its time has passed"
    try:
        app.get_job(row.name)
    except NotFound:
        return None
    return "there is a job of this name already"


def _add(row: Any) -> Job:
    try:
        schedule = _schedule(row)
        args, kwargs = list(json.loads(row.args or "[]")), dict(json.loads(row.kwargs or "{}"))
        task, arguments = _call(row, args, kwargs)
    except BadInput:
        raise
    except Exception as error:  # the rows are checked only in the admin's form
        raise BadInput(f"it cannot be read: {error}") from None
    options: dict[str, Any] = {"description": row.description or None, "enabled": None if row.enabled else False}
    options |= {"starts_at": row.start_time, "ends_at": row.expires and row.expires - timedelta(microseconds=1)}
    options["tz"] = schedule.tz
    return app.add_job(
        row.name,
        task,
        schedule,
        arguments,
        actor="import-beat",
        **{key: value for key, value in options.items() if value is not None},
    )


def _schedule(row: Any) -> Schedule:
    if row.scheduler is None:
        raise BadInput("it has no schedule")
    theirs, tz = row.schedule, runtime_of(app).settings.tz
    schedule = from_celery(
        theirs, str(getattr(theirs, "tz", None) or "UTC") if row.crontab and not row.interval else tz
    )
    if isinstance(schedule, Every):
        # Beat counts from the last run, and until there is one from the start or from the row's last change.
        anchor = row.last_run_at or row.start_time or row.date_changed
        if row.start_time and row.start_time > timezone.now():
            anchor = row.start_time
        schedule = Every(schedule.period, anchor, tz=tz)
    if row.one_off and not isinstance(schedule, Once):
        after = max(timezone.now(), row.start_time - timedelta(microseconds=1)) if row.start_time else timezone.now()
        if (first := schedule.next_after(after)) is not None:
            schedule = Once(first, tz=schedule.tz)
    return schedule


def _call(row: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[str, Any]:
    """Our own task, if the row names it or its function. Otherwise Celery's workers get the task, as before."""
    tasks = runtime_of(app).declarations.registry.tasks
    backend = sys.modules.get("tocsin.django.task_backend")  # it needs a package that only its users have
    if backend and (name := backend.name_at(row.task)):
        return name, {"args": args, "kwargs": kwargs}
    for name, task in tasks.items():
        if row.task in (name, f"{task.function.__module__}.{getattr(task.function, '__name__', '')}"):
            return name, task.arguments.by_name(args, kwargs)
    if SENDER not in tasks:
        raise BadInput(f"its task {row.task} is not one of Tocsin's, and the project has no Celery application")
    options = {name: getattr(row, name) for name in ("queue", "exchange", "routing_key", "priority")}
    options["expires"] = row.expires.isoformat() if row.expires else row.expire_seconds
    options["headers"] = json.loads(row.headers or "{}") | {"periodic_task_name": row.name}
    options = {name: value for name, value in options.items() if value not in (None, "")}
    return SENDER, {"task": row.task, "args": args, "kwargs": kwargs, "options": options}
