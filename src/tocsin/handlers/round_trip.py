"""Finds the JSON from which a typed value is rebuilt unchanged."""

import dataclasses
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, RootModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from tocsin.errors import BadArguments


class RoundTrip:
    """For the values of one annotation."""

    def __init__(self, annotation: Any) -> None:
        # In a list, since a model's own adapter takes no config.
        self._adapter: TypeAdapter[Any] = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True))
        self._has_any = _has_any(self._adapter.core_schema)

    def allows(self, value: object) -> bool:
        """As it is, with no conversion."""
        return self._validated(value) is not None

    def encode(self, value: object, what: str) -> object:
        """A value that the annotation only converts, such as text for a date, is left for it to convert."""
        validated = self._validated(value)
        if validated is None or _is_plain(value):
            return value
        ways: tuple[Callable[[Any], object], ...] = (lambda same: same, self._serialized, _by_field)
        for way in ways:
            with suppress(ValueError, TypeError, RecursionError):
                plain = _plain(way(value))
                for expected in (value, *validated):
                    if _same(expected, self._adapter.validate_json(json.dumps([plain]))[0], self._has_any):
                        return plain
        raise BadArguments(
            f"{what} would not arrive as it was given: its annotation cannot rebuild this {type(value).__name__} "
            "from JSON. Name its exact type, tell the members of a union apart, or pass plain values"
        )

    def _validated(self, value: object) -> list[object] | None:
        with suppress(ValidationError):
            validated: list[object] = self._adapter.validate_python([value], strict=True)
            return validated
        return None

    def _serialized(self, value: object) -> object:
        return self._adapter.dump_python([value], mode="json", by_alias=True, round_trip=True, warnings=False)[0]


def are_equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:  # an array, or a signalling NaN
        return False


def _plain(value: object) -> object:
    return to_jsonable_python(value, round_trip=True)


def _is_plain(value: object) -> bool:
    with suppress(ValueError, TypeError):
        return isinstance(value, Iterator) or are_equal(_plain(value), value)
    return False


def _fields(value: Any) -> dict[str, object] | None:
    if isinstance(value, BaseModel):
        return {name: vars(value).get(name) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return None


def _by_field(value: Any) -> Any:
    """Each field under the name that it is read by, whatever its model does when it writes."""
    if isinstance(value, RootModel):
        return _by_field(value.root)
    if (fields := _fields(value)) is not None:
        known = getattr(type(value), "__pydantic_fields__", {})
        plain: dict[Any, Any] = {}
        for name, item in fields.items():
            alias = known[name].validation_alias if name in known else None
            alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
            *path, last = alias.path if isinstance(alias, AliasPath) else [alias or name]
            place = plain
            for key in path:
                place = place.setdefault(key, {})
            place[last] = _by_field(item)
        return plain
    if isinstance(value, Mapping):
        return {key: _by_field(item) for key, item in value.items()}
    return [*map(_by_field, value)] if isinstance(value, list | tuple | set | frozenset | deque) else value


def _same(given: Any, rebuilt: Any, has_any: bool) -> bool:
    """Where an annotation says `Any`, a value's JSON form is all that was promised. A `Sequence` arrives as a list."""
    if are_equal(given, rebuilt) or isinstance(rebuilt, Iterator):
        return True
    if has_any:
        with suppress(ValueError, TypeError):
            if are_equal(_plain(given), rebuilt):
                return True
    if (fields := _fields(given)) is not None:
        return type(given) is type(rebuilt) and _same(fields, _fields(rebuilt), has_any)
    if isinstance(given, Mapping) and isinstance(rebuilt, Mapping):
        return _same([*given.items()], [*rebuilt.items()], has_any)
    if isinstance(given, list | tuple | deque | range) and isinstance(rebuilt, list | tuple | deque):
        return len(given) == len(rebuilt) and all(_same(*pair, has_any) for pair in zip(given, rebuilt, strict=True))
    if isinstance(given, datetime) and isinstance(rebuilt, datetime) and given.tzinfo and rebuilt.tzinfo:
        return not given - rebuilt  # around a clock change, `==` is false between any two zones
    cannot_compare = not any("__eq__" in vars(kind) for kind in type(given).__mro__[:-1]) or hasattr(given, "__array__")
    return cannot_compare and type(given) is type(rebuilt) and not isinstance(given, Enum)


def _has_any(schema: object) -> bool:
    if isinstance(schema, Mapping):
        parts = (part for key, part in schema.items() if key not in ("serialization", "default"))
        return (
            schema.get("type") == "any" or schema.get("extra_fields_behavior") == "allow" or any(map(_has_any, parts))
        )
    return isinstance(schema, list | tuple) and any(map(_has_any, schema))
