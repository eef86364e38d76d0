"""The schedules that a caller may ask for: their forms, what they may cost to work out, and `min_period`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from tocsin._util.times import duration_in_words, format_duration, parse_duration
from tocsin.errors import BadSchedule, short_repr, unknown
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Refused, refusing
from tocsin.schedules import (
    AnyOf,
    Schedule,
    Timetable,
    bind,
    days_of_week,
    from_spec,
    shortest_gap,
    to_spec,
    warnings_of,
)
from tocsin.schedules.pattern import DAY
from tocsin.schedules.rrule_parser import ParsedRecurrence, parse_recurrence

# Each form, with the keys that may go with it beside "tz".
FORMS: dict[str, tuple[str, ...]] = {
    "in": (),
    "at": (),
    "every": (),
    "cron": ("dialect",),
    "days": ("times",),
    "rrule": ("start",),
    "calendar": (),
}
MOST_MEMBERS = 5
MOST_TIMES = 100
LONGEST_RULE = 500
MOST_COUNT = 1000
MOST_PLACES = 5
MOST_YEARS = 20
MOST_NTH = 10
_ADVICE = (
    'give exactly one of {"in": "20m"}, {"at": "2027-01-05T09:00"}, {"every": "1h"}, {"cron": "0 9 * * mon-fri"}, '
    '{"days": "mon-fri", "times": ["09:00"]}, {"rrule": "FREQ=WEEKLY;INTERVAL=2", "start": "2027-01-05T09:00"} or '
    '{"any_of": […]}, each with an optional "tz"'
)
_EVERY_DAY = ("daily", "every day", "every_day", "all")
_DAYS_IN_WORDS = {"weekdays": "mon-fri", "weekends": "sat,sun"}
# What people mean by an abbreviation. Those that are zones at all keep one offset through the year.
_MEANT = {
    abbreviation: zone
    for zone, abbreviations in {
        "America/New_York": "ET EST EDT",
        "America/Chicago": "CT CST CDT",
        "America/Denver": "MT MST MDT",
        "America/Los_Angeles": "PT PST PDT",
        "Europe/London": "GMT BST",
        "Europe/Paris": "CEST",
    }.items()
    for abbreviation in abbreviations.split()
}
_FIXED = ("EST", "MST", "GMT")


def read_schedule(spec: object, limits: Limits, zone: str, now: Callable[[], datetime], starts_at: object) -> Schedule:
    """`starts_at` stands in for the start of a rule that names none."""
    with refusing("bad_schedule"):
        schedule = from_spec(_stored_form(spec, now, starts_at, FORMS | {"any_of": ()}))
        gap = shortest_gap(_cheap_to_measure(_in_zone(schedule, zone)))
    if gap is not None and gap < limits.min_period:
        apart = f"has runs {duration_in_words(gap)} apart" if gap else "may have runs any time apart"
        raise Refused(
            "too_frequent",
            f"this schedule {apart}, and min_period is {duration_in_words(limits.min_period)}: space every two runs "
            f'at least that far apart, as in {{"every": "{format_duration(limits.min_period)}"}}'
            + (", or make a job for each part" if isinstance(schedule, AnyOf) else ""),
        )
    return schedule


def members_of(schedule: Schedule) -> tuple[Schedule, ...]:
    return schedule.schedules if isinstance(schedule, AnyOf) else (schedule,)


def warnings_for(schedule: Schedule, zone: str) -> list[str]:
    """Where it may not mean what the user did."""
    found = warnings_of(schedule)
    for name in dict.fromkeys(member.tz or schedule.tz or zone for member in members_of(schedule)):
        if name in _FIXED:
            found.append(
                f"{name} has no daylight saving time, so in summer it is an hour off the clocks in {_MEANT[name]}: "
                f'if the user means those, give "tz": "{_MEANT[name]}"'
            )
        elif name.startswith(("Etc/GMT+", "Etc/GMT-")) and name[8:] != "0":
            side = "behind" if name[7] == "+" else "ahead of"
            found.append(f"{name} is {name[8:]} h {side} UTC, all year: a name such as Europe/Paris is safer")
    return found


def _stored_form(
    spec: object, now: Callable[[], datetime], starts_at: object, forms: Mapping[str, tuple[str, ...]]
) -> dict[str, Any]:
    if not isinstance(spec, Mapping):
        raise BadSchedule(f"bad schedule {short_repr(spec)}: {_ADVICE}")
    known = (*forms, "dialect", "times", "start", "tz")
    for key in spec:
        if key not in known:
            raise BadSchedule(unknown("schedule key", short_repr(key).strip("'"), known))
    # Models that must fill in every field of a schema send null for the forms they do not use.
    given = {key: value for key, value in spec.items() if value is not None}
    chosen = [form for form in forms if form in given]
    if len(chosen) != 1 or given.keys() - {*chosen, *forms[chosen[0]], "tz"}:
        raise BadSchedule(f"bad schedule {short_repr(spec)}: {_ADVICE}")
    if (name := str(given.get("tz")).strip().upper()) in _MEANT and name not in _FIXED:
        raise BadSchedule(f"{name} is no time zone: give a name such as {_MEANT[name]!r}")
    if "in" in given:
        given["at"] = (now() + parse_duration(given.pop("in"), "in")).replace(microsecond=0).isoformat()
    elif "days" in given:
        given |= {"days": _days(given["days"]), "times": _times(given.get("times"))}
    elif "rrule" in given:
        rule = _affordable(given["rrule"], now)
        if starts_at and "start" not in given and not (rule and rule.start):
            given["start"] = starts_at
    elif "any_of" in given:
        members = given["any_of"]
        if not isinstance(members, list) or not 1 <= len(members) <= MOST_MEMBERS:
            raise BadSchedule(f"bad any_of {short_repr(members)}: give a list of 1 to {MOST_MEMBERS} schedules")
        given["any_of"] = [_stored_form(member, now, starts_at, FORMS) for member in members]
        if sum("rrule" in member or _holidays(member) is not None for member in given["any_of"]) > 1:
            raise BadSchedule("any_of may hold one rrule or one country's business days: make a job for each other")
    return given


def _days(days: object) -> object:
    if isinstance(days, str):
        words = days.strip().lower()
        return {"every_day": True} if words in _EVERY_DAY else {"days_of_week": _DAYS_IN_WORDS.get(words, days)}
    if isinstance(days, list):
        if not all(isinstance(day, str) and not day.strip().isdigit() for day in days):
            raise BadSchedule('numbers in days are ambiguous: give names such as "mon", or {"days_of_month": [1, -1]}')
        return {"days_of_week": days}
    if isinstance(days, Mapping) and "callable" in days:
        raise BadSchedule(unknown("kind of days", "callable", ("days_of_week", "days_of_month", "business_days")))
    # A day so late may never come, and the search for it would work out decades of holidays.
    if type(nth := (_holidays({"days": days}) or {}).get("nth")) is int and abs(nth) > MOST_NTH:
        raise BadSchedule(f"bad nth {nth}: with a country, give 1 to {MOST_NTH}, or -1 to -{MOST_NTH} from the end")
    return days


def _times(times: object) -> object:
    if isinstance(times, list) and len(times) > MOST_TIMES:
        raise Refused("too_large", f"times holds {len(times):,} times of day: give at most {MOST_TIMES}, or use cron")
    return [times] if isinstance(times, str) else times


def _holidays(spec: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The options of business days that follow a country's holidays."""
    options = days.get("business_days") if isinstance(days := spec.get("days"), Mapping) else None
    return options if isinstance(options, Mapping) and options.get("country") else None


def _in_zone(schedule: Schedule, zone: str) -> Schedule:
    """With a zone on each member, so that those of a union can be compared."""
    zone = schedule.tz or zone
    return (
        AnyOf(*(bind(member, zone) for member in schedule.schedules))
        if isinstance(schedule, AnyOf)
        else bind(schedule, zone)
    )


def _cheap_to_measure(schedule: Schedule, weekdays: str = "mon") -> Schedule:
    """One business day of each month is over a week from the next, which takes no holidays to tell."""
    if isinstance(schedule, AnyOf):  # beside others, it matters that it may be any weekday
        return AnyOf(*(_cheap_to_measure(member, "sun-sat") for member in schedule.schedules), tz=schedule.tz)
    if isinstance(schedule, Timetable) and (_holidays(to_spec(schedule)) or {}).get("nth"):
        return Timetable(days_of_week(weekdays), schedule.times, tz=schedule.tz)
    return schedule


def _affordable(text: object, now: Callable[[], datetime]) -> ParsedRecurrence | None:
    """Refuses the rules that take long to work out, none of which a person needs. None for one that cannot be read."""
    if isinstance(text, str) and len(text) > LONGEST_RULE:
        raise Refused("too_large", f"the rrule has {len(text):,} characters: shorten it to {LONGEST_RULE}")
    parsed = None
    with suppress(ValueError):  # `Recurrence` says what is wrong
        parsed = parse_recurrence(text)
    if parsed is None:
        return None
    rule = parsed.rule
    by_date = rule.bymonth or rule.bymonthday or rule.byyearday or rule.bysetpos
    by_time = rule.byday or rule.byhour or rule.byminute
    for is_costly, advice in (
        (rule.period == 1 or len(rule.bysecond) > 1, 'it counts in seconds: use {"every": …}'),
        ((rule.limit or 0) > MOST_COUNT, f"its COUNT is over {MOST_COUNT:,}: use ends_at"),
        (len(rule.bysetpos) > MOST_PLACES, f"it has over {MOST_PLACES} places in BYSETPOS"),
        (parsed.added, 'it has RDATE: give each date as an {"at": …} in any_of'),
        (rule.until and rule.until.year > now().year + MOST_YEARS, f"its UNTIL is over {MOST_YEARS} years away"),
        (rule.bysetpos and rule.period < 28 * DAY, "BYSETPOS needs FREQ=MONTHLY or YEARLY"),
        (rule.period < DAY and by_date, "to choose dates, use FREQ=DAILY with BYHOUR and BYMINUTE"),
        (
            rule.period < DAY and by_time and DAY % (rule.period * rule.interval),
            "with BYDAY, BYHOUR or BYMINUTE, its INTERVAL must divide a day",
        ),
    ):
        if is_costly:
            raise BadSchedule(f"the rrule {short_repr(text)} is beyond your limits: {advice}")
    return parsed
