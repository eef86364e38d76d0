"""Tocsin as a Django application: the same scheduler, on the project's database."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tocsin.django.command_task import Command
    from tocsin.django.scheduler import app
    from tocsin.django.task_backend import TaskBackend

__all__ = ["Command", "TaskBackend", "app"]
_HOMES = {"Command": "command_task", "TaskBackend": "task_backend", "app": "scheduler"}


def __getattr__(name: str) -> Any:
    """Each is imported when it is asked for, since Django imports this package before it is set up."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
