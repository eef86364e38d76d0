"""A cron expression in English. It is worded from the values selected, so `*/25` is not "every 25 minutes"."""

from tocsin.schedules.cron_days import CronDays, Dates, Weekdays
from tocsin.schedules.cron_parser import ParsedCron
from tocsin.schedules.wording import (
    MONTHS,
    WEEKDAYS,
    listed,
    month_day_ranges,
    ordinal,
    ranges,
    runs,
    time_of_day,
    weekday_ranges,
)

MOST_TIMES_LISTED = 6
_MOST_WINDOWS_LISTED = 3


def cron_in_words(cron: ParsedCron) -> str:
    times, days = cron.pattern.times, _days(cron.days)
    days += f" in {listed(ranges(cron.pattern.years))}" if cron.pattern.years else ""
    if len(times) <= MOST_TIMES_LISTED:
        return f"at {listed([time_of_day(times[index]) for index in range(len(times))])} {days}"
    return f"{_rhythm(cron)} {days.removeprefix('every day').strip()}".strip()


def _rhythm(cron: ParsedCron) -> str:
    seconds, minutes, hours = cron.seconds, cron.minutes, cron.hours
    if seconds != (0,):
        pace = _pace("second", seconds, 60) if len(minutes) == 60 else None
        of_minutes = "every minute" if len(minutes) == 60 else named("minute", minutes)
        positions = f"at {named('second', seconds)} of {of_minutes}"
    elif minutes != (0,):
        pace, positions = _pace("minute", minutes, 60), f"at {named('minute', minutes)}"
    elif whole_day := _pace("hour", hours, 24):
        return whole_day
    else:
        pace, positions = "every hour" if len(runs(hours)) == 1 else None, "at minute 0"
    if len(hours) == 24:
        return pace or (positions if positions.endswith("every minute") else f"{positions} of every hour")
    windows = runs(hours)
    if not pace or len(windows) > _MOST_WINDOWS_LISTED:
        return f"{pace or positions} in {named('hour', hours)}"
    last = minutes[-1] * 60 + seconds[-1]
    bounds = [f"from {time_of_day(run[0] * 3600)} to {time_of_day(run[-1] * 3600 + last)}" for run in windows]
    return f"{pace} {listed(bounds)}"


def _pace(unit: str, values: tuple[int, ...], cycle: int) -> str | None:
    """Such as "every 15 minutes", if the values start at zero and are evenly spaced all the way round."""
    step = cycle // len(values)
    if len(values) == 1 or cycle % step or values != tuple(range(0, cycle, step)):
        return None
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def named(unit: str, values: tuple[int, ...]) -> str:
    return f"{unit}{'s' * (len(values) > 1)} {listed(ranges(values))}"


def _days(days: CronDays) -> str:
    months = listed(ranges(days.months, lambda number: MONTHS[number - 1])) if len(days.months) < 12 else ""
    in_months = f" in {months}" if months else ""
    open_fields = days.dates.everything, days.weekdays.everything
    if any(open_fields) if days.either else all(open_fields):
        return f"every day{in_months}"
    if days.dates.everything:
        return f"on {_weekdays(days.weekdays, 'and')}{in_months}"
    dates = f"on the {_dates(days.dates)} of {months or 'every month'}"
    if days.weekdays.everything:
        return dates
    if days.either:
        return f"{dates}, and on {_weekdays(days.weekdays, 'and')}{in_months}"
    return f"{dates}, if that is {_weekdays(days.weekdays, 'or')}"


def _dates(dates: Dates) -> str:
    nearest = [
        "last weekday" if day == -1 else f"weekday nearest the {month_day_ranges([day])[0]}"
        for day in sorted(dates.nearest_weekday)
    ]
    return listed(month_day_ranges(dates.plain) + nearest)


def _weekdays(weekdays: Weekdays, conjunction: str) -> str:
    nth = [f"the month's {ordinal(place)} {WEEKDAYS[weekday]}" for place, weekday in sorted(weekdays.nth)]
    return listed(weekday_ranges(weekdays.plain) + nth, conjunction)
