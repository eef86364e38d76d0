"""An RFC 5545 rule in English."""

from datetime import date, datetime

from tocsin.schedules.cron_words import MOST_TIMES_LISTED, named
from tocsin.schedules.pattern import DAY
from tocsin.schedules.rrule_parser import Rule
from tocsin.schedules.wording import (
    MONTHS,
    WEEKDAYS,
    date_in_words,
    listed,
    moment_in_words,
    month_day_ranges,
    ordinal,
    ranges,
    time_of_day,
    weekday_ranges,
)

_UNITS = {"DAILY": "day"}


def rule_in_words(rule: Rule) -> str:
    """`rule` has been completed from its start."""
    unit = _UNITS.get(rule.freq, rule.freq.lower().removesuffix("ly"))
    words = [f"every {unit}" if rule.interval == 1 else f"every {rule.interval} {unit}s", _days(rule), _times(rule)]
    text = " ".join(filter(None, words))
    if rule.bysetpos:
        places = sorted(rule.bysetpos, key=lambda place: (place < 0, place))
        text += f", but only the {listed([*map(ordinal, places)])} of those in each {unit}"
    return text


def when_in_words(when: date, tz: str | None) -> str:
    return moment_in_words(when, tz) if isinstance(when, datetime) else date_in_words(when)


def _days(rule: Rule) -> str:
    whole = "month" if rule.freq == "MONTHLY" or rule.bymonth else "year"
    weekdays = weekday_ranges((day + 1) % 7 for place, day in rule.byday if not place)
    weekdays += [f"the {whole}'s {ordinal(place)} {WEEKDAYS[(day + 1) % 7]}" for place, day in rule.byday if place]
    choices = [
        rule.bymonthday and f"the {listed(month_day_ranges(rule.bymonthday))}",
        rule.byyearday and f"the year's {listed([*map(ordinal, rule.byyearday)])} day",
        weekdays and listed(weekdays, "or" if rule.bymonthday or rule.byyearday else "and"),
    ]
    days = " if that is ".join(choice for choice in choices if choice)
    words = [
        days and f"on {days}",
        rule.byweekno and f"in the year's {listed([*map(ordinal, rule.byweekno)])} week",
        rule.bymonth and f"in {listed(ranges(rule.bymonth, lambda number: MONTHS[number - 1]))}",
    ]
    return " ".join(word for word in words if word)


def _times(rule: Rule) -> str:
    hours, minutes, seconds = rule.byhour, rule.byminute, rule.bysecond
    if rule.period >= DAY and len(hours) * len(minutes) * len(seconds) <= MOST_TIMES_LISTED:
        return f"at {listed([time_of_day(h * 3600 + m * 60 + s) for h in hours for m in minutes for s in seconds])}"
    seconds = () if seconds == (0,) and rule.period > 1 else seconds
    places = [named(unit, values) for unit, values in (("second", seconds), ("minute", minutes)) if values]
    words = [places and f"at {' of '.join(places)}", hours and f"in {named('hour', hours)}"]
    return " ".join(word for word in words if word)
