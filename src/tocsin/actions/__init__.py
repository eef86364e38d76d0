"""Tasks that need no Python code of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tocsin.actions.amqp import Amqp
    from tocsin.actions.asgi import is_scheduler
    from tocsin.actions.celery import Celery
    from tocsin.actions.http import Http
    from tocsin.actions.routes import RouteJobs
    from tocsin.actions.shell import Shell

__all__ = ["Amqp", "Celery", "Http", "RouteJobs", "Shell", "is_scheduler"]
_HOMES = {"RouteJobs": "routes", "is_scheduler": "asgi"}


def __getattr__(name: str) -> Any:
    """Each is imported when it is asked for, so that none pays for another's packages."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, name.lower())}"), name)
