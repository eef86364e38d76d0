"""The calendars of the `holidays` package, by names such as "FR", "US-CA" and "DE-Augsburg"."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from tocsin.errors import BadSchedule, short_repr

if TYPE_CHECKING:
    from holidays import HolidayBase


def calendar_of(country: str, year: int | None = None) -> "HolidayBase":
    import holidays

    code, _, subdivision = country.partition("-")
    return holidays.country_holidays(code, subdiv=subdivision or None, years=year)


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
        if wanted := ({alias.upper(): to for alias, to in nation.subdivisions_aliases.items()} | names).get(
            wanted, wanted
        ):
            advice = f"; {code} has {', '.join(nation.subdivisions) or 'no subdivisions'}"
        with suppress(NotImplementedError):
            calendar_of(country)
            return country
        calendar_of(f"{code}-{wanted}")
        return f"{code}-{wanted}"
    raise BadSchedule(f"unknown country {short_repr(country)}: the holidays package has no calendar for it{advice}")


@lru_cache(maxsize=256)
def subdivision_warning(country: str) -> str | None:
    """A country's own calendar has only the holidays that all its parts share."""
    if "-" in country:
        return None
    year, nation = datetime.now(UTC).year, calendar_of(country)
    for name in nation.subdivisions:
        part = calendar_of(f"{country}-{name}", year)
        if extra := [day for day in sorted(part) if nation.is_working_day(day)]:
            return (
                f"business_days({country!r}) leaves out only the holidays of the whole country, and so not "
                f"{part[extra[0]]} in {country}-{name}. "
                f"To follow one place, add its subdivision: {', '.join(nation.subdivisions)}"
            )
    return None
