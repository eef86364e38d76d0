"""Tocsin: a durable job scheduler.

What is named here is public, as are `tocsin.actions`, `tocsin.testing` and `tocsin.web`. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tocsin.errors import (
    BadArguments,
    BadInput,
    BadSchedule,
    ClaimLost,
    Conflict,
    MissingExtra,
    NotFound,
    StepFailed,
    StoreError,
    TocsinError,
    TooLarge,
    WaitTimeout,
)
from tocsin.schedules import (
    AnyOf,
    Cron,
    Every,
    OnCalendar,
    Once,
    Recurrence,
    Schedule,
    Timetable,
    Window,
    business_days,
    days_of_month,
    days_of_week,
    every_day,
)

if TYPE_CHECKING:
    from tocsin.guard.caller import Caller
    from tocsin.guard.limits import Limits
    from tocsin.guard.refusals import Refused
    from tocsin.handlers.context import Context, current
    from tocsin.handlers.machine import Machine
    from tocsin.handlers.providers import Depends
    from tocsin.handlers.signals import Await, Cancel, Continue, Fail, Pause, RetryAfter, Skip
    from tocsin.handlers.steps import step
    from tocsin.handlers.tasks import Task
    from tocsin.model.overrides import Override
    from tocsin.model.records import Alert, AuditEntry, Event, Health, Instance, Job, Progress, Run, Stats, TaskInfo
    from tocsin.model.retry import Retry
    from tocsin.model.starts import Start
    from tocsin.model.steps import Step
    from tocsin.scheduler import Scheduler, Tasks

# Imported on first use, so that working with schedules alone loads neither SQLAlchemy nor pydantic.
_LAZY = {
    "handlers.context": "Context current",
    "guard.caller": "Caller",
    "guard.limits": "Limits",
    "guard.refusals": "Refused",
    "handlers.machine": "Machine",
    "handlers.providers": "Depends",
    "model.overrides": "Override",
    "model.retry": "Retry",
    "model.starts": "Start",
    "model.steps": "Step",
    "handlers.steps": "step",
    "model.records": "Alert AuditEntry Event Health Instance Job Progress Run Stats TaskInfo",
    "scheduler": "Scheduler Tasks",
    "handlers.signals": "Await Cancel Continue Fail Pause RetryAfter Skip",
    "handlers.tasks": "Task",
}

__all__ = [
    "Alert",
    "AnyOf",
    "AuditEntry",
    "Await",
    "BadArguments",
    "BadInput",
    "BadSchedule",
    "Caller",
    "Cancel",
    "ClaimLost",
    "Conflict",
    "Context",
    "Continue",
    "Cron",
    "Depends",
    "Event",
    "Every",
    "Fail",
    "Health",
    "Instance",
    "Job",
    "Limits",
    "Machine",
    "MissingExtra",
    "NotFound",
    "OnCalendar",
    "Once",
    "Override",
    "Pause",
    "Progress",
    "Recurrence",
    "Refused",
    "Retry",
    "RetryAfter",
    "Run",
    "Schedule",
    "Scheduler",
    "Skip",
    "Start",
    "Stats",
    "Step",
    "StepFailed",
    "StoreError",
    "Task",
    "TaskInfo",
    "Tasks",
    "Timetable",
    "TocsinError",
    "TooLarge",
    "WaitTimeout",
    "Window",
    "business_days",
    "current",
    "days_of_month",
    "days_of_week",
    "every_day",
    "step",
]  # fmt: skip


def _load(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names.split():
            value = globals()[name] = getattr(import_module(f"tocsin.{module}"), name)
            return value
    raise AttributeError(f"module 'tocsin' has no attribute {name!r}")


if not TYPE_CHECKING:  # a type checker that saw it would accept any misspelt import
    __getattr__ = _load


def __dir__() -> list[str]:
    return list(__all__)
