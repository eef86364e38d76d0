"""Pydantic's errors in our words."""

from pydantic import ValidationError

from tocsin.errors import BadInput, short_repr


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
            # Other messages may quote the value.
            words = problem["msg"] if problem["type"].endswith("_type") else problem["type"].replace("_", " ")
            problems.append(f"{place}: {words}")
        elif isinstance(cause := problem.get("ctx", {}).get("error"), BadInput):
            problems.append(f"{place}: {cause}")
        else:
            problems.append(f"{place}={short_repr(problem['input'])}: {problem['msg']}")
    return "; ".join(problems)
