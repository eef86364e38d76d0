"""One function for each use case, shared by the public calls and the engine.

Locks are taken in this order, and a transaction that loses a deadlock all the same is run again:

1. the named lock for instances joining and leaving, that of a principal's quota, or that of the holds
2. instances
3. tasks, which guard their limits
4. jobs, by name. Whoever changes the state of a job's run must hold the job's lock. Only a worker is exempt, when it
   marks a released run as running or as throttled
5. runs, by id
6. the source of a group, which guards its gathering run
7. the named locks that fold alerts
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tocsin.ops import (  # noqa: F401
        approval,
        backfill,
        bulk,
        declarations,
        each_host,
        editing,
        enqueue,
        health,
        holds,
        hosts,
        jobs,
        logs,
        messages,
        pauses,
        queries,
        retry,
        runs,
        steps,
        transactions,
        unit_of_work,
    )


def _load(name: str) -> ModuleType:
    """The public calls say `ops.jobs.add` and so on, so that SQLAlchemy is loaded only when one of them is made."""
    if find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")


if not TYPE_CHECKING:  # a type checker that saw it would accept any misspelt name
    __getattr__ = _load
