"""Field types that policies and settings share, and pydantic's and jsonschema's errors in our words."""

from collections.abc import Mapping
from datetime import datetime, time, timedelta
from functools import cache, partial
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from tocsin.errors import BadInput, shown
from tocsin.times import format_duration, parse_duration

MICROSECOND = timedelta(microseconds=1)


def micros(duration: timedelta) -> int:
    return duration // MICROSECOND


def span(at_least: str = "0s") -> PlainValidator:
    floor = parse_duration(at_least)

    def read(value: object) -> timedelta:
        duration = parse_duration(value)
        if duration < floor:
            raise BadInput(f"{shown(value)} is shorter than {at_least}")
        return duration

    return PlainValidator(read)


Span = Annotated[timedelta, span(), PlainSerializer(format_duration)]
PositiveSpan = Annotated[timedelta, span("1ms"), PlainSerializer(format_duration)]
LeaseSpan = Annotated[timedelta, span("500ms"), PlainSerializer(format_duration)]


def explain(error: ValidationError, *, hide_values: bool = False) -> str:
    """The first few problems, each with its place, its value and its cause."""
    problems = []
    for problem in error.errors(include_url=False)[:3]:
        place = ".".join(str(part)[:80] for part in problem["loc"])
        if problem["type"] == "missing":
            problems.append(f"{place} is missing")
        elif problem["type"] == "extra_forbidden":
            problems.append(f"{shown(place)} is not expected")
        elif hide_values:
            # Other messages may quote the value.
            words = problem["msg"] if problem["type"].endswith("_type") else problem["type"].replace("_", " ")
            problems.append(f"{place}: {words}")
        elif isinstance(cause := problem.get("ctx", {}).get("error"), BadInput):
            problems.append(f"{place}: {cause}")
        else:
            problems.append(f"{place}={shown(problem['input'])}: {problem['msg']}")
    return "; ".join(problems)


@cache
def _formats() -> Any:
    """The formats of times mean what pydantic, which will read them, takes them to mean."""
    from jsonschema import FormatChecker

    def parses(adapter: TypeAdapter[Any], value: object) -> bool:
        return not isinstance(value, str) or adapter.validate_strings(value) is not None

    checker = FormatChecker()
    for name, kind in {"date-time": datetime, "time": time, "duration": timedelta}.items():
        checker.checks(name, ValidationError)(partial(parses, TypeAdapter(kind)))
    return checker


def mismatch(value: object, schema: Mapping[str, Any], *, hide_values: bool = False) -> str | None:
    """Why `value` does not fit a JSON Schema that another process published, if it does not."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # The empty registry keeps a `$ref` in the store from being fetched.
    validator = Draft202012Validator(schema, format_checker=_formats(), registry=Registry())
    problem = best_match(validator.iter_errors(value))
    if problem is None:
        return None
    place = ".".join(map(str, problem.absolute_path))
    cause = f"fails its {problem.validator!r} rule" if hide_values and place else problem.message[:300]
    return f"{place}: {cause}" if place else cause
