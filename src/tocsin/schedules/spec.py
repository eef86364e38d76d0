"""Schedules as JSON, which is how they are stored and how callers ask for them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tocsin._util.times import parse_duration
from tocsin.errors import BadInput, BadSchedule, short_repr, unknown
from tocsin.schedules.any_of import MOST_MEMBERS, AnyOf
from tocsin.schedules.at_start import AtStart, OnDemand
from tocsin.schedules.base import Schedule
from tocsin.schedules.cron import Cron, is_calendar_event
from tocsin.schedules.days import StorableDays, business_days, days_of_month, days_of_week, every_day
from tocsin.schedules.every import Every
from tocsin.schedules.on_calendar import OnCalendar
from tocsin.schedules.once import Once
from tocsin.schedules.recurrence import Recurrence
from tocsin.schedules.timetable import AbsentCallable, Timetable


class Kind(NamedTuple):
    """One kind of schedule in its JSON form."""

    build: Callable[[Mapping[str, Any]], Schedule]
    companions: tuple[str, ...] = ()  # the keys that may go with its own, beside "tz"


def _every(spec: Mapping[str, Any]) -> Schedule:
    return Every(spec["every"], spec.get("anchor"), after_finish=spec.get("after_finish", False), tz=spec.get("tz"))


def _timetable(spec: Mapping[str, Any]) -> Schedule:
    if not isinstance(times := spec.get("times"), list):
        raise BadSchedule(f'bad times {short_repr(times)}: give a list such as ["09:00"]')
    return Timetable(_build_days(spec["days"]), times, tz=spec.get("tz"))


def _any_of(spec: Mapping[str, Any]) -> Schedule:
    members = spec["any_of"]
    if not isinstance(members, list) or any(isinstance(each, Mapping) and "any_of" in each for each in members):
        raise BadSchedule(f"bad any_of {short_repr(members)}: give one flat list of schedules")
    built = (each if isinstance(each, str) else from_spec(each) for each in members[: MOST_MEMBERS + 1])
    return AnyOf(*built, tz=spec.get("tz"))


# By the key that names the kind. The store, TOML files and the API all read this table.
KINDS = {
    "cron": Kind(lambda spec: Cron(spec["cron"], tz=spec.get("tz"), dialect=spec.get("dialect")), ("dialect",)),
    "every": Kind(_every, ("anchor", "after_finish")),
    "at": Kind(lambda spec: Once(spec["at"], tz=spec.get("tz"))),
    "days": Kind(_timetable, ("times",)),
    "rrule": Kind(lambda spec: Recurrence(spec["rrule"], spec.get("start"), tz=spec.get("tz")), ("start",)),
    "calendar": Kind(lambda spec: OnCalendar(spec["calendar"], tz=spec.get("tz"))),
    "any_of": Kind(_any_of),
}


def as_schedule(value: object) -> Schedule:
    """What a user gave as a job's schedule: a `Schedule`, or text that is a cron expression."""
    if isinstance(value, AtStart):
        raise BadSchedule("only a crontab or a TOML file can say @reboot: use run_on_start for a run at each start")
    if isinstance(value, Schedule):
        return value
    if isinstance(value, str):
        try:
            return Cron(value)
        except BadSchedule:
            if not (meant := _probably_meant(value)):
                raise
        raise BadSchedule(f"bad schedule {short_repr(value)}: plain text is a cron expression; did you mean {meant}?")
    meant = _probably_meant(value)
    advice = (
        f"did you mean {meant}?"
        if meant
        else "give a cron expression, or a Cron, Every, Once or Timetable; AnyOf joins several"
    )
    raise BadSchedule(f"bad schedule {short_repr(value)}: {advice}")


def from_text(text: str, dialect: str | None = None) -> Schedule:
    """Text of whichever kind it is, where no key says: an instant, an interval, a rule, an event or cron's fields."""
    if not isinstance(text, str):
        raise BadSchedule(f"bad schedule {short_repr(text)}: give text such as '0 22 * * FRI' or '2027-12-24'")
    # A bare number is more likely an unfinished cron expression than a count of seconds, so it is left to fail.
    if dialect is not None or text.strip().isdigit():
        return Cron(text, dialect=dialect)
    if "FREQ=" in text.upper():
        return Recurrence(text)
    with suppress(BadInput):
        return Once(text)
    period = text.strip().lower().removeprefix("@").removeprefix("every").strip()
    try:
        parse_duration(period)
    except BadInput:
        return OnCalendar(text) if is_calendar_event(text) else Cron(text)
    return Every(period)


def _probably_meant(value: Any) -> str | None:
    if isinstance(value, str):
        value = value.strip().removeprefix("every ")
    for kind in (Once, Every):
        with suppress(BadInput):
            return repr(kind(value)).replace("'", '"')
    return None


def from_spec(spec: object) -> Schedule:
    """The inverse of `to_spec`. Whatever is wrong with `spec`, the error is a `BadSchedule`."""
    if not isinstance(spec, Mapping):
        raise BadSchedule(f'bad schedule {short_repr(spec)}: give an object such as {{"cron": "30 2 * * *"}}')
    for key, unscheduled in ("at_start", AtStart), ("on_demand", OnDemand):
        if spec.get(key) is True and spec.keys() <= {key, "tz"}:
            return unscheduled()  # not among the kinds, so that no message offers it
    kinds = [kind for kind in KINDS if kind in spec]
    allowed = {key for kind in (kinds if len(kinds) == 1 else KINDS) for key in (kind, "tz", *KINDS[kind].companions)}
    for key in spec:
        if key not in allowed:
            raise BadSchedule(unknown("schedule key", key, allowed))
    if len(kinds) != 1:
        raise BadSchedule(f"bad schedule {short_repr(spec)}: give exactly one of {', '.join(map(repr, KINDS))}")
    try:
        return KINDS[kinds[0]].build(spec)
    except BadInput as error:
        raise BadSchedule(str(error)) from None


def _build_days(spec: object) -> StorableDays | AbsentCallable:
    match list(spec.items()) if isinstance(spec, Mapping) else None:
        case [("every_day", True)]:
            return every_day()
        case [("days_of_week", list() | str() as days)]:
            return days_of_week(days)
        case [("days_of_month", list() as days)]:
            return days_of_month(days)
        case [("business_days", Mapping() as options)] if options.keys() <= {"country", "nth"}:
            return business_days(**options)
        case [("callable", str() as name)]:
            return AbsentCallable(name)
    raise BadSchedule(
        f'bad days {short_repr(spec)}: give {{"every_day": true}}, {{"days_of_week": [1, 5]}}, '
        '{"days_of_month": [1, -1]} or {"business_days": {"country": "FR", "nth": 1}}'
    )
