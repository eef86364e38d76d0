"""Every error that Tocsin raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from traceback import TracebackException

EXIT_ON_FAILURE = 75  # EX_TEMPFAIL: the exit code after a task with `exit_on_failure` has failed
_MOST_LISTED = 120  # enough for any list of our own words; users' names may be thousands


class TocsinError(Exception):
    """The base of Tocsin's errors. The message names the value and the cause."""


class BadInput(TocsinError, ValueError):
    """A value that can never be accepted as given."""


class BadSchedule(BadInput):
    """A schedule that cannot be read or never fires."""


class InThePast(BadSchedule):
    """A one-shot whose time has gone."""


class BadArguments(BadInput):
    """Arguments that the task does not accept."""


class TooLarge(BadInput):
    """A value past one of the size limits."""


class NotFound(TocsinError, LookupError):
    """No job, run or task has that name or id."""


class Conflict(TocsinError):
    """The job or run is not in a state that allows the call."""


class ClaimLost(TocsinError):
    """This attempt no longer owns its run, so it can write nothing more."""


class WaitTimeout(TocsinError, TimeoutError):
    """The run had not finished when `wait` gave up, or no message came for `current().receive` in time."""


class StepFailed(TocsinError):
    """A step has failed for good. `error` is its traceback; from `gather`, `run_id` is the child run that failed."""

    def __init__(self, step: str, reason: str, error: str | None = None, run_id: int | None = None) -> None:
        super().__init__(step, reason, error, run_id)
        self.step, self.reason, self.error, self.run_id = step, reason, error, run_id

    def __str__(self) -> str:
        return f"step {self.step!r} failed: {self.reason}"


class StoreError(TocsinError):
    """The store cannot be reached or refused the work."""


class MissingExtra(TocsinError, ImportError):
    """A feature needs packages that are not installed."""


def short_repr(value: object, limit: int = 80) -> str:
    """A user's value as it is quoted in a message: escaped, and short however large the value."""
    try:
        text = repr(value[: limit + 1] if isinstance(value, str) else value)
    except Exception:  # a number of thousands of digits, a very deep list, a broken __repr__
        return f"<{type(value).__name__}>"
    return text if len(text) <= limit else f"{text[:limit]}…"


def unknown(what: str, word: object, known: Iterable[str]) -> str:
    """The message for a word that is not one of `known`, with the nearest that is."""
    choices = sorted(known)
    nearest = get_close_matches(str(word)[:200].lower(), choices, n=1)
    if nearest:
        return f"unknown {what} {short_repr(word)}: did you mean {nearest[0]!r}?"
    listed = ", ".join(choices[:_MOST_LISTED]) + (", …" if len(choices) > _MOST_LISTED else "")
    return f"unknown {what} {short_repr(word)}: " + (f"choose from {listed}" if choices else "there are none")


def summary(error: BaseException) -> str:
    """One line for an exception, even one whose `__str__` fails."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    lines = TracebackException(type(error), error, None, limit=0).format_exception_only()  # reads no module's source
    # A SyntaxError's first lines, which are indented, only show the place.
    text = next(line for line in lines if not line.startswith(" "))
    return text.strip().partition("\n")[0].removeprefix(f"{__name__}.")[:500]
