"""Finds the JSON from which a typed value is rebuilt unchanged."""

import dataclasses
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import cached_property, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    PydanticUserError,
    RootModel,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import SchemaError, to_jsonable_python

from tocsin._util.schemas import schema_for
from tocsin._util.validation import explain
from tocsin.errors import BadArguments

UNUSABLE = (NameError, TypeError, PydanticUserError, SchemaError)  # what pydantic raises for an annotation


class RoundTrip:
    """For the values of one annotation."""

    def __init__(self, annotation: Any) -> None:
        # In a list, since a model's own adapter takes no config.
        self._adapter: TypeAdapter[Any] = TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True))
        parts = [*_parts(self._adapter.core_schema)]
        self._has_any = any(part.get("type") == "any" or part.get("extra_fields_behavior") == "allow" for part in parts)
        self.reads_other_names = any(part.get("validation_alias") != part.get("serialization_alias") for part in parts)

    @cached_property
    def list_schema(self) -> str:
        """The JSON Schema of a list of such values."""
        return json.dumps(schema_for(self._adapter))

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
            "from JSON. Name its exact type, tell the members of a union apart, or use plain values, such as an id"
        )

    def decode(self, text: str) -> object:
        try:
            return self._adapter.validate_json(f"[{text}]")[0]
        except ValidationError as error:
            cause = re.sub(r"(^|; )0(\.|: )", r"\1", explain(error, hide_values=True))  # its place in our list
            raise BadArguments(f"the value does not fit its type: {cause}") from None

    def _validated(self, value: object) -> list[object] | None:
        with suppress(ValidationError):
            validated: list[object] = self._adapter.validate_python([value], strict=True)
            return validated
        return None

    def _serialized(self, value: object) -> object:
        return self._adapter.dump_python([value], mode="json", by_alias=True, round_trip=True, warnings=False)[0]


def round_trip_for(annotation: Any) -> RoundTrip:
    """One that pydantic cannot use stands for plain JSON."""
    try:
        return _cached(annotation) if isinstance(annotation, type) else RoundTrip(annotation)
    except UNUSABLE:
        return _cached(Any)


_cached: Callable[[Any], RoundTrip] = lru_cache(maxsize=256)(RoundTrip)


def are_equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:  # an array, or a signalling NaN
        return False


def as_read(plain: Any, annotation: Any) -> Any:
    """JSON that a model wrote, with each field that has a `serialization_alias` under a name that the model reads."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if not isinstance(plain, dict | list) or annotation is None:
        return plain
    if origin in (Annotated, Union, UnionType):
        kind, *others = parts[:1] if origin is Annotated else [part for part in parts if part is not NoneType]
        return plain if others else as_read(plain, kind)  # of two models, either may have written it
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        return as_read(plain, annotation.model_fields["root"].annotation)
    if isinstance(plain, list):
        kinds = parts if origin is tuple and len(parts) == len(plain) and ... not in parts else parts[:1] * len(plain)
        return [*map(as_read, plain, kinds)] if kinds else plain
    if origin is not None:
        return {key: as_read(item, parts[1]) for key, item in plain.items()} if len(parts) == 2 else plain
    fields = getattr(annotation, "__pydantic_fields__", {})
    written = {field.serialization_alias or name: name for name, field in fields.items()}
    read = {key: item for key, item in plain.items() if key not in written}
    for key, name in written.items():
        if key in plain:
            _put(read, fields[name].validation_alias or name, as_read(plain[key], fields[name].annotation))
    return read


def _put(plain: dict[Any, Any], alias: str | AliasPath | AliasChoices, value: object) -> None:
    alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
    *path, last = alias.path if isinstance(alias, AliasPath) else [alias]
    for key in path:
        plain = plain.setdefault(key, {})
    plain[last] = value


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
            _put(plain, (name in known and known[name].validation_alias) or name, _by_field(item))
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


def _parts(schema: object) -> Iterator[Mapping[str, Any]]:
    if isinstance(schema, Mapping):
        yield schema
        schema = [part for key, part in schema.items() if key not in ("serialization", "default")]
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from _parts(part)
