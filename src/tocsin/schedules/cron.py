"""Schedules written as cron expressions."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo
from itertools import islice
from typing import Any, Self, TypeAlias

from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.cron_parser import LONGEST_EXPRESSION, parse_cron
from tocsin.schedules.cron_words import cron_in_words
from tocsin.schedules.wall_clock import WallClockSchedule

FieldValue: TypeAlias = int | str | Iterable[int | str]


@dataclass(frozen=True, init=False, repr=False)
class Cron(WallClockSchedule):
    """Fires at the times a cron expression names: five fields, six with seconds first, or a macro like `@daily`."""

    expression: str

    def __init__(self, expression: str, *, tz: str | tzinfo | None = None) -> None:
        parsed = parse_cron(expression)
        super().__init__(tz, expression=parsed.expression, _pattern=parsed.pattern)

    @classmethod
    def at(
        cls,
        minute: FieldValue = 0,
        hour: FieldValue = "*",
        day_of_month: FieldValue = "*",
        month: FieldValue = "*",
        day_of_week: FieldValue = "*",
        *,
        second: FieldValue | None = None,
        tz: str | tzinfo | None = None,
    ) -> Self:
        """The same from named fields. Each is a number, cron text, or a list of those."""
        fields = {} if second is None else {"second": second}
        fields |= {"minute": minute, "hour": hour, "day_of_month": day_of_month}
        fields |= {"month": month, "day_of_week": day_of_week}
        return cls(" ".join(field_text(name, value) for name, value in fields.items()), tz=tz)

    def _words(self) -> str:
        return cron_in_words(parse_cron(self.expression))

    def _arguments(self) -> list[str]:
        return [repr(self.expression)]

    def _spec(self) -> dict[str, Any]:
        return {"cron": self.expression}


def as_list(value: object) -> list[object]:
    """One value or many, as a list. An endless iterable is cut off at a length that no valid list has."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict):
        return list(islice(value, LONGEST_EXPRESSION + 1))
    return [value]


def field_text(name: str, value: object) -> str:
    """A number, text or a list of those, as exactly one cron field."""
    items = as_list(value)
    if items and all(isinstance(item, int | str) and not isinstance(item, bool) for item in items):
        text = ",".join(map(str, items))
        if len(text) > LONGEST_EXPRESSION:
            raise BadSchedule(f"bad {name} {short_repr(text)}: it is longer than {LONGEST_EXPRESSION:,} characters")
        text = ",".join(part.strip() for part in text.split(","))
        if len(text.split()) == 1:  # a blank would shift the fields after it
            return text
    raise BadSchedule(f"bad {name} {short_repr(value)}: give a number, text such as '1-5', or a list of those")
