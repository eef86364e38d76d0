"""Checks on the plain parameters of calls."""

from collections.abc import Collection

from tocsin._util.sizes import is_name
from tocsin.errors import BadInput, NotFound, short_repr, unknown
from tocsin.handlers.tasks import AnyTask, Task
from tocsin.model.records import Job, Run

# What `@app.job` returns is a task, whose job has the same name.
JobName = str | Job | AnyTask


def job_name(job: JobName) -> str:
    return job.name if isinstance(job, Job | Task) else job


def job_filter(job: JobName | None) -> str | None:
    return None if job is None else name(job_name(job), "job")


def run_number(run: object) -> int:
    """A run's id, from the run itself, the number or its digits."""
    if isinstance(run, Run):
        return run.id
    digits = run.strip() if isinstance(run, str) else ""
    number = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 19 else run
    if type(number) is not int or not 0 < number < 2**63:
        raise NotFound(f"there is no run {short_repr(run)}")
    return number


def count(value: object, what: str) -> int:
    if type(value) is not int or not 0 <= value < 2**31:
        raise BadInput(f"bad {what} {short_repr(value)}: give a whole number, 0 or more")
    return value


def word(value: object, what: str, known: Collection[str]) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or value.strip().lower() not in known:
        raise BadInput(unknown(what, value, known))
    return value.strip().lower()


def name(value: str | None, what: str) -> str | None:
    if value is not None and not is_name(value):
        raise BadInput(f"bad {what} {short_repr(value)}: give text with no control characters or blanks around it")
    return value
