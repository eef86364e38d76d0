"""From what a person typed to a JSON value, and back. A reader raises `ValueError` with the format that it wants."""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from tocsin._util.schemas import DECIMAL, resolved
from tocsin._util.times import format_duration, parse_duration, parse_instant, parse_zone
from tocsin.errors import BadInput, short_repr, unknown

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_DURATION = TypeAdapter(timedelta)


def integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,300}", text):
        raise ValueError("give a whole number")
    return int(text)


def decimal(text: str) -> str:
    """As text, since a float would round it."""
    if not _NUMBER.fullmatch(text):
        raise ValueError("give a number, such as 12 or 0.5")
    return text


def number(text: str) -> int | float:
    with suppress(ValueError):
        return integer(text)
    if not math.isfinite(value := float(decimal(text))):
        raise ValueError("it is too large")
    return value


def duration(text: str) -> timedelta:
    """A bare number is refused: whoever types 30 seldom means seconds."""
    if _NUMBER.fullmatch(text) and float(text):
        raise ValueError("give a unit too, such as 90s, 10m, 2h or 7d")
    with suppress(BadInput):
        return parse_duration(text)
    if text.upper().lstrip("-").startswith("P"):
        with suppress(ValueError):
            return _DURATION.validate_python(text.upper())
    raise ValueError("give a number and a unit, such as 90s, 10m, 2h or 7d")


def _iso(kind: type[date | time], start: str, example: str) -> Callable[[str], str]:
    """Only with its separators, or pydantic would take the digits for seconds since 1970."""

    def read(text: str) -> str:
        if re.match(start, text):
            with suppress(ValueError):
                return kind.fromisoformat(text.upper()).isoformat()
        raise ValueError(f"write it like {example}")

    return read


date_time = _iso(datetime, "[0-9]{4}-[0-9]{2}-", "2027-01-04T09:30")
# By a schema's `format`.
FORMATS: dict[str, Callable[[str], str]] = {
    "date-time": date_time,
    "date": _iso(date, "[0-9]{4}-[0-9]{2}-", "2027-01-04"),
    "time": _iso(time, "[0-9]{2}:", "09:30"),
    "duration": lambda text: str(_DURATION.dump_python(duration(text), mode="json")),
}


def instant(text: str, zone: str) -> datetime:
    """In `zone`, unless it has an offset."""
    return parse_instant(date_time(text), parse_zone(zone)).astimezone(parse_zone(zone))


def document(text: str, part: Any = None, schema: Mapping[str, Any] | None = None) -> Any:
    """JSON, in which decimals, times and keys are read as that `part` of `schema` has them."""

    def refuse(word: str) -> None:
        raise ValueError(f"JSON has no {word}")

    try:
        value = json.loads(text.removeprefix("\ufeff"), parse_float=Decimal, parse_constant=refuse)
        return _fitted(value, part, schema or {})
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    except (RecursionError, ArithmeticError):
        raise ValueError("it is nested too deeply, or holds too large a number") from None


def _fitted(value: Any, part: Any, schema: Mapping[str, Any]) -> Any:
    part = resolved(part, schema)
    if isinstance(value, list):
        placed = dict(enumerate(part.get("prefixItems", ())))
        return [_fitted(item, placed.get(index, part.get("items")), schema) for index, item in enumerate(value)]
    if isinstance(value, dict):
        options = [resolved(each, schema) for each in part.get("anyOf") or part.get("oneOf") or [part]]
        objects = [each for each in options if each.get("type", "object") == "object"]
        named = {name: inner for each in objects for name, inner in each.get("properties", {}).items()}
        if named and all("properties" in each and not takes_more(each) for each in objects):
            for name in value.keys() - named.keys():  # pydantic would drop it
                raise ValueError(unknown("key", name, named))
        other = part.get("additionalProperties")
        return {name: _fitted(item, named.get(name, other), schema) for name, item in value.items()}
    if isinstance(value, Decimal):
        return str(value) if DECIMAL in part else number(f"{value:E}")
    if part.get("format") in FORMATS and value is not None:
        return FORMATS[part["format"]](str(value).strip())
    return value


def takes_more(schema: Mapping[str, Any]) -> bool:
    """Whether it allows names that it does not list."""
    return schema.get("additionalProperties", "properties" not in schema) is not False


def read(reader: Callable[[str], Any], text: str, what: str, *, is_secret: bool = False) -> Any:
    try:
        return reader(text.strip())
    except ValueError as cause:
        shown = "" if is_secret or not text.strip() else f" {short_repr(text)}"
        raise BadInput(f"bad {what}{shown}: {cause}") from None


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_typed(value: str, kind: str, zone: str) -> str:
    """A time or a duration as its picker or field holds it. Browsers drop seconds that are zero."""
    with suppress(ValueError):
        if kind == "duration":
            span = _DURATION.validate_python(value)
            return value if span < timedelta() else format_duration(span)
        moment = (time if kind == "time" else datetime).fromisoformat(value)
        if isinstance(moment, datetime) and moment.tzinfo:
            moment = moment.astimezone(parse_zone(zone)).replace(tzinfo=None)
        if kind != "date":
            return moment.replace(microsecond=0).isoformat(timespec="seconds" if moment.second else "minutes")
    return value


def fits_picker(text: str, kind: str) -> bool:
    """A picker would show other text as blank, and send it so."""
    day, clock = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2}:[0-9]{2}(:[0-9]{2})?"
    pattern = {"date": day, "time": clock, "date-time": f"{day}T{clock}"}.get(kind)
    return pattern is not None and (not text or bool(re.fullmatch(pattern, text)))
