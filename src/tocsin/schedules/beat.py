"""Celery beat's schedules as ours. It reads their attributes, and so imports nothing of Celery."""

from collections.abc import Iterable
from datetime import timedelta, tzinfo
from typing import Any

from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.base import Schedule
from tocsin.schedules.cron import Cron
from tocsin.schedules.every import Every
from tocsin.schedules.on_calendar import OnCalendar
from tocsin.schedules.once import Once
from tocsin.schedules.wording import WEEKDAYS, runs


def from_celery(schedule: Any, tz: str | tzinfo | None = None) -> Schedule:
    """A number of seconds, a timedelta, a `schedule` or a `crontab`, or django-celery-beat's `clocked`."""
    if isinstance(schedule, int | float | timedelta):
        return Every(schedule, tz=tz)
    # A subclass may decide for itself when it is due, and its attributes would not say so.
    if getattr(getattr(schedule, "is_due", None), "__module__", "").startswith(("celery.", "django_celery_beat.")):
        if hasattr(schedule, "month_of_year"):
            return _from_crontab(schedule, tz)
        if hasattr(schedule, "run_every"):
            return _from_interval(schedule.run_every, tz, rounded=schedule.relative)
        if hasattr(schedule, "clocked_time"):
            return Once(schedule.clocked_time, tz=tz)
    raise BadSchedule(f"the schedule {short_repr(schedule)} has no counterpart: only crontabs and intervals do")


def _from_crontab(crontab: Any, tz: str | tzinfo | None) -> Schedule:
    fields = (crontab.minute, 60), (crontab.hour, 24), (crontab.day_of_month, 31), (crontab.month_of_year, 12)
    if len(crontab.day_of_week) == 7 or len(crontab.day_of_month) == 31:
        return Cron(" ".join(_field(*field, "-") for field in (*fields, (crontab.day_of_week, 7))), tz=tz)
    # Celery wants both day fields to match, as systemd does. To cron, either is enough.
    minute, hour, day, month = (_field(*field, "..") for field in fields)
    weekdays = ",".join(WEEKDAYS[weekday][:3] for weekday in sorted(crontab.day_of_week))
    return OnCalendar(f"{weekdays} *-{month}-{day} {hour}:{minute}", tz=tz)


def _field(values: Iterable[int], size: int, through: str) -> str:
    groups = runs(values)
    if sum(map(len, groups)) == size:
        return "*"
    return ",".join(f"{run[0]}{through}{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups)


def _from_interval(period: timedelta, tz: str | tzinfo | None, *, rounded: bool) -> Schedule:
    """With `relative`, Celery rounds each due time down to the largest unit that the period holds."""
    if not rounded:
        return Every(period, tz=tz)
    if period.days == 1:
        return Cron("0 0 * * *", tz=tz)
    if period.days:
        raise BadSchedule("a relative interval of several days has no counterpart: use a Recurrence with a start")
    units = (timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1))
    unit = next((unit for unit in units if period >= unit), period)
    return Every(period // unit * unit if unit else period, anchor="2001-01-01", tz=tz)
