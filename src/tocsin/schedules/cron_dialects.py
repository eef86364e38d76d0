"""Other schedulers' cron expressions, put into the plain form. A fault is a ValueError that gives the cause."""

import re
from hashlib import blake2b

from tocsin.errors import short_repr
from tocsin.schedules.cron_fields import DAY_OF_MONTH, DAY_OF_WEEK, HOUR, MINUTE, MONTH, SECOND, Field
from tocsin.schedules.wording import WEEKDAYS

DIALECTS = {"quartz": "Quartz", "aws": "AWS"}
_FROM_ONE = Field("day of week", 1, 7, WEEKDAYS)
_WEEKDAY_ITEM = re.compile(r"(\*|[0-9A-Z]+?)(?:-([0-9A-Z]+))?(L|#[0-9]+|/[0-9]+)?")
_HASHED = re.compile(r"H(?:\((\w+)-(\w+)\))?(?:/([0-9]+))?")
# As in Jenkins, H picks only days that every month has, and Sunday no more often than the others.
_HASHED_FIELDS = ((SECOND, 59), (MINUTE, 59), (HOUR, 23), (DAY_OF_MONTH, 28), (MONTH, 12), (DAY_OF_WEEK, 6))


def plain_fields(fields: list[str], dialect: str) -> list[str]:
    """Quartz's or AWS's fields, with seconds first and with Sunday as 0."""
    if dialect == "aws" and len(fields) != 6:
        raise ValueError(
            f"AWS has six fields (minute, hour, day of month, month, day of week, year), not {len(fields)}"
        )
    if len(fields) not in (6, 7):
        raise ValueError(f"Quartz has six fields with seconds first, or seven with the year last, not {len(fields)}")
    fields = ["0"] * (dialect == "aws") + ["*" * field.startswith("/") + field for field in fields]
    if fields[3] not in ("*", "?") and fields[5] not in ("*", "?"):
        raise ValueError(f"{DIALECTS[dialect]} takes a day of month or a day of week, and '?' for the other")
    if fields[5] not in ("*", "?"):
        fields[5] = ",".join(map(_plain_weekday, fields[5].split(",")))
    return fields


def _plain_weekday(item: str) -> str:
    if item == "L":  # by itself, the last day of the week
        return "6"
    if not (match := _WEEKDAY_ITEM.fullmatch(item)):
        raise ValueError(f"the day of week field has {short_repr(item)}, which is not a value, a range or a step")
    first, last, suffix = match.groups("")
    if first == "*" or (suffix.startswith("/") and not last):
        first, last = first.replace("*", "1"), last or "7"
    return "-".join(str(_FROM_ONE.number(day) - 1) for day in (first, last) if day) + suffix


def has_quartz_weekday(fields: list[str]) -> bool:
    """Whether it has Quartz's shape, and a weekday that Quartz would take for the day before."""
    numbers = re.findall(r"(?<![#/0-9])[0-9]+", fields[5]) if len(fields) > 5 and fields[3] == "?" else []
    return bool(numbers) and all(map(int, numbers))


def has_hash(field: str) -> bool:
    return "H" in field and any(map(_HASHED.fullmatch, field.split(",")))


def draw_hashes(fields: list[str], name: str | None) -> list[str]:
    """Replace Jenkins' `H` by values that follow from `name`, or with none by the lowest. Seconds come first."""
    drawn = [
        ",".join(_draw(item, field, high, name) for item in text.split(",")) if "H" in text else text
        for text, (field, high) in zip(fields, _HASHED_FIELDS, strict=False)
    ]
    return drawn + fields[len(drawn) :]


def densest_draw(fields: list[str]) -> list[str]:
    """Fields whose occurrences come at least as close together as those of any draw.

    By itself in its field, H only shifts them, and its lowest value fits the most steps in. Beside other values, or
    other choices of days, it may land anywhere.
    """
    days_interact = sum(text not in ("*", "?") for text in fields[3:6]) > 1
    widened = [
        f"{field.low}-{field.high}" if has_hash(text) and ("," in text or (index >= 3 and days_interact)) else text
        for index, (text, (field, _)) in enumerate(zip(fields, _HASHED_FIELDS, strict=False))
    ]
    return widened + fields[len(widened) :]


def _draw(item: str, field: Field, high: int, name: str | None) -> str:
    if not (match := _HASHED.fullmatch(item)):
        return item
    low, high = (field.number(match[1]), field.number(match[2])) if match[1] else (field.low, high)
    choices = int(match[3] or high - low + 1)
    if not 1 <= choices <= high - low + 1:
        raise ValueError(f"{short_repr(item)} needs a rising range, and a step that fits in it")
    chance = 0 if name is None else int.from_bytes(blake2b(f"{field.name} {name}".encode(), digest_size=8).digest())
    first = low + chance % choices
    return f"{first}-{high}/{choices}" if match[3] else str(first)
