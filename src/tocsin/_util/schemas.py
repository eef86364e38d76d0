"""JSON Schemas: one process publishes a model's, and others that lack the model hold values against it."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import DecimalSchema, JsonOrPythonSchema, WithDefaultSchema

from tocsin.errors import short_repr

NULL = {"type": "null"}
SECRET = {"format": "password"}
_SECRET_TEXT = json.dumps(SECRET).strip("{}")
STARS = "**********"  # what pydantic writes for a secret
# A `Decimal` may be given as text, on which JSON Schema's own keywords set no limit.
DECIMAL = "x-decimal"
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")
_FORMS = ("max_digits", "decimal_places", "allow_inf_nan")


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> dict[str, Any]:
        """A parameter that JSON cannot express is fine as long as it keeps its default."""
        return {}

    def decimal_schema(self, schema: DecimalSchema) -> dict[str, Any]:
        limits = {key: str(value) for key, value in schema.items() if key in _BOUNDS}
        forms = {key: value for key, value in schema.items() if key in _FORMS}
        plain = schema.copy()
        plain.pop("multiple_of", None)  # in floats, 1.15 is no multiple of 0.05
        return super().decimal_schema(plain) | {DECIMAL: limits | forms}

    def json_or_python_schema(self, schema: JsonOrPythonSchema) -> dict[str, Any]:
        """Pydantic marks a `SecretStr` as a password, but a `Secret[T]` shows only in how it is written."""
        writer = getattr(dict(schema.get("serialization", {})).get("function"), "__name__", "")
        return super().json_or_python_schema(schema) | (SECRET if writer == "_serialize_secret" else {})

    def default_schema(self, schema: WithDefaultSchema) -> dict[str, Any]:
        published = super().default_schema(schema)
        if holds_secret(published):
            published.pop("default", None)
        return published


def schema_for(model: type[BaseModel] | TypeAdapter[Any]) -> dict[str, Any]:
    if isinstance(model, TypeAdapter):
        return model.json_schema(schema_generator=_Generator)
    return model.model_json_schema(schema_generator=_Generator)


def is_secret(part: Mapping[str, Any]) -> bool:
    return SECRET.items() <= part.items()


def holds_secret(schema: Mapping[str, Any] | str) -> bool:
    return _SECRET_TEXT in (schema if isinstance(schema, str) else json.dumps(schema))


def resolved(part: Any, schema: Mapping[str, Any]) -> dict[str, Any]:
    """A property's schema, seen through `X | None` and through a reference."""
    if not isinstance(part, dict):
        return {}
    options = [option for option in part.get("anyOf", ()) if option != NULL]
    if len(options) == 1:
        part = options[0] | {key: value for key, value in part.items() if key != "anyOf"}
    return dict(schema.get("$defs", {}).get(part.get("$ref", "").rpartition("/")[2], {}) | part)


def mismatch(value: object, schema: Mapping[str, Any], *, hide_values: bool = False) -> str | None:
    """Why `value` does not fit a published schema, if it does not."""
    from jsonschema.exceptions import best_match

    problem = best_match(_validator()(schema).iter_errors(value))
    if problem is None:
        return None
    # Of `X | None`, say what is wrong with the value as an X.
    while problem.validator == "anyOf" and problem.validator_value[1:] == [NULL]:
        problem = best_match(cause for cause in problem.context if cause.relative_schema_path[0] == 0)
    place = ".".join(map(str, problem.absolute_path))
    hides = place and (hide_values or holds_secret(schema))
    cause = _rule(problem) if hides else problem.message[:300]
    return f"{place}: {cause}" if place else cause


def _rule(problem: Any) -> str:
    """From the schema alone, so that it cannot show the value."""
    if problem.validator == "required":
        return str(problem.message)
    is_plain = problem.validator not in ("anyOf", "oneOf", "additionalProperties")
    return f"fails its {problem.validator!r} rule" + (f" of {short_repr(problem.validator_value)}" if is_plain else "")


@cache
def _validator() -> Any:
    """Times and decimals mean what pydantic, which will read them, takes them to mean."""
    from jsonschema import Draft202012Validator, FormatChecker, validators
    from referencing import Registry

    def parses(adapter: TypeAdapter[Any], value: object) -> bool:
        return not isinstance(value, str) or adapter.validate_strings(value) is not None

    formats = FormatChecker()
    for name, kind in {"date-time": datetime, "time": time, "duration": timedelta}.items():
        formats.checks(name, ValidationError)(partial(parses, TypeAdapter(kind)))
    extended = validators.extend(Draft202012Validator, {DECIMAL: _check_decimal})  # type: ignore[no-untyped-call]
    # The empty registry keeps a `$ref` in the store from being fetched.
    return partial(extended, format_checker=formats, registry=Registry())


def _check_decimal(_validator: object, limits: Mapping[str, Any], value: object, _schema: object) -> Iterator[Any]:
    from jsonschema import ValidationError as Problem

    try:
        _decimal(*limits.items()).validate_python(value)
    except ValidationError as error:
        yield Problem(f"{short_repr(value)}: {error.errors()[0]['msg']}")
    except ArithmeticError:
        yield Problem(f"{short_repr(value)} is too large")


@cache
def _decimal(*limits: tuple[str, Any]) -> TypeAdapter[Decimal]:
    given: dict[str, Any] = {key: Decimal(value) if key in _BOUNDS else value for key, value in limits}
    return TypeAdapter(Annotated[Decimal, Field(**given)])
