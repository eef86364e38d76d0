"""Field types that policies and settings share, and pydantic's errors in our words."""

from datetime import timedelta
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, ValidationError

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
