"""The calendars of the `holidays` package, by names such as "FR", "US-CA" and "DE-Augsburg"."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from tocsin.errors import BadSchedule, short_repr

if TYPE_CHECKING:
    from holidays import HolidayBase


def calendar_of(country: str, years: range | None = None) -> "HolidayBase":
    import holidays

    code, _, subdivision = country.partition("-")
    return holidays.country_holidays(code, subdiv=subdivision or None, years=years)


def read_country(country: object) -> str:
    """The name in the spelling that `calendar_of` takes."""
    if not isinstance(country, str) or not re.fullmatch(r"[A-Za-z]{2,3}(-\w[\w .'-]{0,60})?", country.strip()):
        raise BadSchedule(f"bad country {short_repr(country)}: give an ISO 3166 code such as 'FR' or 'US-CA'")
    return _spelling(country.strip().upper())


@lru_cache(maxsize=256)
def _spelling(country: str) -> str:
    code, _, wanted = country.partition("-")
    advice = ""
    with suppress(NotImplementedError, TypeError):  # the latter for a name in `holidays` that is no country, like "MON"
        nation = calendar_of(code)
        names = {name.upper(): name for name in nation.subdivisions}
        aliases = {alias.upper(): to for alias, to in nation.subdivisions_aliases.items()}
        if wanted := (aliases | names).get(wanted, wanted):
            advice = f"; {code} has {', '.join(nation.subdivisions) or 'no subdivisions'}"
        with suppress(NotImplementedError):
            calendar_of(country)
            return country
        calendar_of(f"{code}-{wanted}")
        return f"{code}-{wanted}"
    raise BadSchedule(f"unknown country {short_repr(country)}: the holidays package has no calendar for it{advice}")


@lru_cache(maxsize=256)
def subdivision_warning(country: str) -> str | None:
    """A country's own calendar has only the holidays that all its parts share, so it may lack one that most keep."""
    if "-" in country:
        return None
    year, nation = datetime.now(UTC).year, calendar_of(country)
    keeping: defaultdict[date, list[str]] = defaultdict(list)
    years = range(year, year + 3)  # a holiday can fall on a weekend two years running
    parts = {name: calendar_of(f"{country}-{name}", years) for name in nation.subdivisions}
    for name, part in parts.items():
        for day in part:
            keeping[day].append(name)
    for day, names in sorted(keeping.items()):
        if 2 * len(names) > len(parts) and nation.is_working_day(day):
            return (
                f"business_days({country!r}) leaves out only the holidays of the whole country, and so not "
                f"{parts[names[0]][day]} in {country}-{names[0]}. "
                f"To follow one place, add its subdivision: {', '.join(nation.subdivisions)}"
            )
    return None
