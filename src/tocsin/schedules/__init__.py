"""Schedules: pure values that yield instants, and the functions that the layers above use on them."""

from tocsin.schedules.at_start import AtStart, OnDemand
from tocsin.schedules.base import Schedule, bind, clock_change_note, count_between, shortest_gap, to_spec, traits
from tocsin.schedules.cron import Cron
from tocsin.schedules.days import business_days, days_of_month, days_of_week, every_day
from tocsin.schedules.every import Every
from tocsin.schedules.once import Once
from tocsin.schedules.spec import KINDS, as_schedule, from_spec
from tocsin.schedules.timetable import Timetable

__all__ = [
    "KINDS",
    "AtStart",
    "Cron",
    "Every",
    "OnDemand",
    "Once",
    "Schedule",
    "Timetable",
    "as_schedule",
    "bind",
    "business_days",
    "clock_change_note",
    "count_between",
    "days_of_month",
    "days_of_week",
    "every_day",
    "from_spec",
    "shortest_gap",
    "to_spec",
    "traits",
]
