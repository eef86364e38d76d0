"""Pydantic's errors in our words."""

from typing import get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from tocsin.errors import BadInput, short_repr


def _without_value(problem: ErrorDetails) -> str:
    """Pydantic's own messages quote a value only by way of these details. A validator's may say anything."""
    if problem["type"] in get_args(ErrorType) and not problem.get("ctx", {}).keys() & {"error", "tag", "value"}:
        return problem["msg"]
    return f"it is not valid ({problem['type'].replace('_', ' ')}); more is not said, as it might show a secret"


def explain(error: ValidationError, *, hide_values: bool = False) -> str:
    """The first few problems, each with its place, its value and its cause."""
    problems = []
    for problem in error.errors(include_url=False)[:3]:
        place = ".".join(str(part)[:80] for part in problem["loc"])
        if problem["type"] == "missing":
            problems.append(f"{place} is missing")
        elif problem["type"] == "extra_forbidden":
            problems.append(f"{short_repr(place)} is not expected")
        elif hide_values:
            problems.append(f"{place}: {_without_value(problem)}")
        elif isinstance(cause := problem.get("ctx", {}).get("error"), BadInput):
            problems.append(f"{place}: {cause}")
        else:
            problems.append(f"{place}={short_repr(problem['input'])}: {problem['msg']}")
    return "; ".join(problems)
