"""A backend for `django.tasks`, or for its backport `django_tasks`. Each of their tasks is one of ours."""

import inspect
import re
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from itertools import pairwise
from traceback import format_exception
from types import ModuleType
from typing import Any

import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.utils import timezone

from tocsin.django.scheduler import app, default_name
from tocsin.errors import NotFound, short_repr
from tocsin.handlers.context import current
from tocsin.model.records import Run
from tocsin.model.starts import Start
from tocsin.scheduler.base import runtime_of

_PACKAGE = "django_tasks" if django.VERSION < (6,) or apps.is_installed("django_tasks") else "django.tasks"
_base, _exceptions, _signals = (import_module(f"{_PACKAGE}.{name}") for name in ("base", "exceptions", "signals"))
_BaseBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
_as_json = import_module("django_tasks.utils" if _PACKAGE == "django_tasks" else "django.utils.json").normalize_json
_Status = _base.TaskResultStatus
_STATUSES = {"running": _Status.RUNNING, "succeeded": _Status.SUCCESSFUL}
_STATUSES |= dict.fromkeys(("failed", "skipped", "cancelled"), _Status.FAILED)
# A run keeps only the text of its errors, in which a chained or grouped exception hides its class.
_CLASS_NOTE = "The task raised "
_OTHER_ERROR = "tocsin.errors.TocsinError"

_tasks: dict[str, Any] = {}  # by our name


class TaskBackend(_BaseBackend):  # type: ignore[misc]
    """A backend for `django.tasks`, whose tasks become Tocsin's and whose results are runs."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Called as each task is defined, which is how a worker comes to know it."""
        super().validate_task(task)
        _register(task)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Store a run, and return Django's `TaskResult` for it."""
        self.validate_task(task)
        using = {"backend": self.alias, "priority": task.priority, "run_after": task.run_after}
        stored = {"args": _as_json(args), "kwargs": _as_json(kwargs), "using": using}
        run = app.enqueue(
            name_of(task.func), stored, at=task.run_after, priority=int(task.priority), queue=task.queue_name
        )
        result = _result(run, task)
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        """The `TaskResult` of the run with that id."""
        try:
            run = app.get_run(result_id)  # type: ignore[arg-type]
        except NotFound:
            run = None
        if run is None or run.task not in _tasks:
            raise _exceptions.TaskResultDoesNotExist(f"there is no result {short_repr(result_id)}")
        return _result(run)


def register_all(module: ModuleType) -> None:
    """Also the tasks of other backends, since `using(backend=…)` may send them here."""
    for value in [*vars(module).values()]:
        if type(value) is _base.Task:
            _register(value)


def name_of(function: Callable[..., Any]) -> str:
    """Two modules of one application may have functions of the same name, so only `tasks.py` gives short ones."""
    config = apps.get_containing_app_config(function.__module__)
    is_short = config is not None and function.__module__ == f"{config.name}.tasks"
    return (is_short and default_name(function)) or f"{function.__module__}.{function.__qualname__}"


def name_at(path: str) -> str | None:
    """That of the known task with this dotted path."""
    return next((name for name, task in _tasks.items() if task.module_path == path), None)


def _register(task: Any) -> None:
    name = name_of(task.func)
    if name not in _tasks:
        handler = _call_async if inspect.iscoroutinefunction(task.func) else _call
        # As Django has it, a task that raises has failed, unless the project asks for retries.
        retry = (runtime_of(app).settings.defaults or {}).get("retry", 1)
        app.task(handler, name=name, priority=int(task.priority), queue=task.queue_name, retry=retry)
    if name not in _tasks or _tasks[name].func is not task.func:
        _tasks[name] = task


def _call(args: list[Any] = [], kwargs: dict[str, Any] = {}, using: dict[str, Any] = {}) -> Any:  # noqa: B006
    """`args` and `kwargs` are the function's. `using` is what `Task.using` chose, for the result to show."""
    result = _start()
    try:
        value = _as_json(_invoke(result, args, kwargs))
    except Exception as error:
        _finish(result, error=error)
        raise
    return _finish(result, value)


async def _call_async(args: list[Any] = [], kwargs: dict[str, Any] = {}, using: dict[str, Any] = {}) -> Any:  # noqa: B006
    result = await sync_to_async(_start)()
    try:
        value = _as_json(await _invoke(result, args, kwargs))
    except Exception as error:
        await sync_to_async(_finish)(result, error=error)
        raise
    return await sync_to_async(_finish)(result, value)


def _start() -> Any:
    result = _result(app.get_run(current().run_id))
    _signals.task_started.send(TaskBackend, task_result=result)
    return result


def _invoke(result: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    context = [_base.TaskContext(task_result=result)] * result.task.takes_context
    return result.task.func(*context, *args, **kwargs)


def _finish(result: Any, value: object = None, error: Exception | None = None) -> object:
    result = replace(result, status=_Status.SUCCESSFUL if error is None else _Status.FAILED, finished_at=timezone.now())
    object.__setattr__(result, "_return_value", value)
    if error is not None:
        error.add_note(f"{_CLASS_NOTE}{type(error).__module__}.{type(error).__qualname__}")
        result.errors.append(_error("".join(format_exception(error))))
    _signals.task_finished.send(TaskBackend, task_result=result)
    return value


def _result(run: Run, task: Any = None) -> Any:
    stored = run.args or {}
    if task is None:
        using = stored.get("using", {})
        changes = {"backend": using.get("backend"), "priority": using.get("priority"), "queue_name": run.queue}
        changes["run_after"] = using.get("run_after") and datetime.fromisoformat(using["run_after"])
        task = copy(_tasks[run.task])
        for name, value in changes.items():  # unlike `using`, this takes a queue that has since been dropped
            if value is not None:
                object.__setattr__(task, name, value)
    status = _STATUSES.get(run.state, _Status.READY)
    is_dropped = status == _Status.FAILED and (run.state != "failed" or not run.errors)
    errors = run.errors + [": ".join(filter(None, [f"The run was {run.state}", run.reason]))] * is_dropped
    result = _base.TaskResult(
        task=task,
        id=str(run.id),
        status=status,
        enqueued_at=_as_in_project(run.enqueued_at),
        started_at=_as_in_project(run.starts[0].started_at if run.starts else None),
        last_attempted_at=_as_in_project(run.starts[-1].started_at if run.starts else None),
        finished_at=_as_in_project(run.finished_at),
        args=stored.get("args", []),
        kwargs=stored.get("kwargs", {}),
        backend=task.backend,
        errors=[*map(_error, errors)],
        worker_ids=[start.host or "" for start in _first_starts(run)],
    )
    object.__setattr__(result, "_return_value", run.result)
    return result


def _first_starts(run: Run) -> list[Start]:
    """Of each attempt. Django counts these, and going on after a wait is none."""
    return run.starts[:1] + [start for before, start in pairwise(run.starts) if before.outcome != "waiting"]


def _error(text: str) -> Any:
    paths = re.findall(rf"^[ |]*{_CLASS_NOTE}(\S+)$", text, re.MULTILINE)
    return _base.TaskError(exception_class_path=paths[-1] if paths else _OTHER_ERROR, traceback=text)


def _as_in_project(instant: datetime | None) -> datetime | None:
    return instant if instant is None or settings.USE_TZ else timezone.make_naive(instant)
