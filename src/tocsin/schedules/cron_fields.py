"""One field of a cron expression: lists, ranges, steps and names. A fault is a ValueError that gives the cause."""

import re
from dataclasses import dataclass
from functools import lru_cache

from tocsin.errors import short_repr
from tocsin.schedules.wording import MONTHS, WEEKDAYS

_ITEM = re.compile(r"(?:\*|(?P<first>[0-9A-Z]+)(?:-(?P<last>[0-9A-Z]+))?)(?:/(?P<step>[0-9]+))?")


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    low: int
    high: int
    words: tuple[str, ...] = ()

    def number(self, text: str) -> int:
        """The value of a number or a name, in capitals."""
        if text.isascii() and text.isdigit():
            if not self.low <= int(text) <= self.high:
                raise ValueError(f"{self.name} {short_repr(int(text))} is outside {self.low}-{self.high}")
            return int(text)
        for number, word in enumerate(self.words, self.low):
            if text in (word.upper(), word[:3].upper()):
                return number
        names = f" or {self.words[0][:3]}-{self.words[-1][:3]}" if self.words else ""
        raise ValueError(f"{short_repr(text)} is no {self.name}: use {self.low}-{self.high}{names}")


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY_OF_MONTH = Field("day of month", 1, 31)
MONTH = Field("month", 1, 12, MONTHS)
DAY_OF_WEEK = Field("day of week", 0, 7, WEEKDAYS)
YEAR = Field("year", 1970, 2199)


@lru_cache(maxsize=2048)
def read_field(field: Field, text: str) -> tuple[int, ...]:
    """The values that a field in capitals selects, in order. Sunday comes back as 0."""
    return tuple(sorted({value for item in text.split(",") for value in _read_item(field, item)}))


def _read_item(field: Field, item: str) -> list[int]:
    match = _ITEM.fullmatch(item)
    if not match:
        raise ValueError(f"the {field.name} field {_fault(item)}")
    step = int(match["step"] or 1)
    if step == 0:
        raise ValueError(f"the {field.name} field has a step of zero")
    first, last = field.low, field.high
    if match["first"]:
        first = field.number(match["first"])
        if match["last"] or not match["step"]:
            last = field.number(match["last"] or match["first"])
    cycle = len(field.words) or field.high - field.low + 1  # a week has eight numbers but seven days
    if last < first and field is YEAR:
        raise ValueError(f"the years {short_repr(item)} end before they start")
    if last < first:
        last += cycle
    return [(value - field.low) % cycle + field.low for value in range(first, last + 1, step)]


def _fault(item: str) -> str:
    if not item:
        return "has an empty list item"
    if item.endswith("/"):
        return f"has no step after {short_repr(item)}"
    if item.endswith("-"):
        return f"has a range with no end, {short_repr(item)}"
    if "?" in item:
        return "has a misplaced '?', which can only stand for a whole day field"
    return f"has {short_repr(item)}, which is not a value, a range or a step"
