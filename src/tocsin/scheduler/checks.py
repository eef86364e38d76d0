"""Checks on the plain parameters of calls."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from tocsin._util.sizes import is_name, one_line
from tocsin._util.times import in_utc, is_instant, micros, parse_duration, parse_instant, parse_zone, to_micros
from tocsin.errors import BadInput, NotFound, TooLarge, short_repr, unknown
from tocsin.handlers.tasks import AnyTask, Task
from tocsin.model.pauses import Terms
from tocsin.model.records import Job, Run

if TYPE_CHECKING:
    from tocsin.scheduler.runtime import Runtime

MAX_TEXT = 500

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


def search(text: str | None) -> str | None:
    if isinstance(text, str) and len(text) > MAX_TEXT:
        raise TooLarge(f"a search takes up to {MAX_TEXT} characters, not {len(text):,}")
    return name((text.strip() or None) if isinstance(text, str) else text, "search")


def moment(runtime: "Runtime", value: object, what: str, direction: int) -> int | None:
    """An instant, or a duration from the store's now: ahead with a `direction` of 1, and ago with -1."""
    if value is None:
        return None
    if is_instant(value):
        return to_micros(parse_instant(value, parse_zone(runtime.settings.tz), what))
    return direction * micros(parse_duration(value, what)) + runtime.backend.store.read(lambda db: db.now())


def terms(runtime: "Runtime", actor: str | None, reason: object = None, until: object = None) -> Terms:
    if actor is not None:
        runtime.settings.sizes.name(actor, "actor")
    if not isinstance(reason, str | None) or len(reason or "") > MAX_TEXT:
        raise BadInput(f"bad reason {short_repr(reason)}: give text of up to {MAX_TEXT} characters")
    end = moment(runtime, until, "until", 1)
    if end is not None and end <= runtime.backend.store.read(lambda db: db.now()):
        raise BadInput(f"bad until: {in_utc(end)} is not in the future")
    return Terms(actor, one_line(reason or "").strip() or None, end)
