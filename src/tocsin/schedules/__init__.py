"""Schedules: pure values that yield instants, and the functions that the layers above use on them."""

from tocsin.schedules.any_of import AnyOf
from tocsin.schedules.at_start import AtStart, OnDemand
from tocsin.schedules.base import (
    Schedule,
    bind,
    clock_change_note,
    count_between,
    for_job,
    shortest_gap,
    to_spec,
    traits,
    warnings_of,
)
from tocsin.schedules.beat import from_celery
from tocsin.schedules.cron import Cron
from tocsin.schedules.days import business_days, days_of_month, days_of_week, every_day
from tocsin.schedules.every import Every
from tocsin.schedules.on_calendar import OnCalendar
from tocsin.schedules.once import Once
from tocsin.schedules.recurrence import Recurrence
from tocsin.schedules.spec import KINDS, as_schedule, from_spec, from_text
from tocsin.schedules.timetable import Timetable
from tocsin.schedules.window import Blackout, Window, read_windows, write_windows

__all__ = [
    "KINDS",
    "AnyOf",
    "AtStart",
    "Blackout",
    "Cron",
    "Every",
    "OnCalendar",
    "OnDemand",
    "Once",
    "Recurrence",
    "Schedule",
    "Timetable",
    "Window",
    "as_schedule",
    "bind",
    "business_days",
    "clock_change_note",
    "count_between",
    "days_of_month",
    "days_of_week",
    "every_day",
    "for_job",
    "from_celery",
    "from_spec",
    "from_text",
    "read_windows",
    "shortest_gap",
    "to_spec",
    "traits",
    "warnings_of",
    "write_windows",
]
