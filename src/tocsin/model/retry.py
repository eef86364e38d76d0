"""`Retry`, and its stored form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any

from tocsin._util.times import Duration, format_duration, parse_duration
from tocsin.errors import BadInput, short_repr, unknown

_MAX_DELAY = timedelta(minutes=15)


@dataclass(frozen=True, init=False)
class Retry:
    """How many attempts a run gets. The wait starts at `delay` and grows by `factor` up to `max_delay`.

    Unless given, `max_delay` is 15 minutes, or `delay` if that is longer. Each wait varies by up to the fraction
    `jitter`. With `on`, only those exceptions are retried.
    """

    attempts: int
    delay: timedelta
    factor: float
    max_delay: timedelta
    on: tuple[type[BaseException], ...] | None = None
    jitter: float = 0

    def __init__(
        self,
        attempts: int = 3,
        delay: Duration = "30s",
        factor: float = 4,
        max_delay: Duration | None = None,
        *,
        on: type[BaseException] | Sequence[type[BaseException]] | None = None,
        jitter: float = 0,
    ) -> None:
        if type(attempts) is not int or attempts < 1:
            raise BadInput(f"bad attempts {short_repr(attempts)}: give a whole number, 1 or more")
        if type(factor) not in (int, float) or not 1 <= factor <= 1000:
            raise BadInput(f"bad factor {short_repr(factor)}: give a number from 1 to 1000")
        if type(jitter) not in (int, float) or not 0 <= jitter <= 1:
            raise BadInput(f"bad jitter {short_repr(jitter)}: give a fraction from 0 to 1, such as 0.25")
        kinds = None if on is None else tuple(on) if isinstance(on, list | tuple) else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds or ()):
            raise BadInput(f"bad on {short_repr(on)}: give exception classes, in the code that registers the task")
        first = parse_duration(delay, "delay")
        longest = max(first, _MAX_DELAY) if max_delay is None else parse_duration(max_delay, "max_delay")
        vars(self).update(attempts=attempts, delay=first, factor=factor, max_delay=longest, on=kinds, jitter=jitter)


def read_retry(value: Any) -> Retry:
    if isinstance(value, Mapping):
        known = [field.name for field in fields(Retry)]
        for key in value.keys() - known:
            raise BadInput(unknown("retry option", key, known))
        return Retry(**value)
    return value if isinstance(value, Retry) else Retry(value)


def write_retry(retry: Retry) -> dict[str, object]:
    """Without `on`, which stays in the program. Release 1.0 can read it unless it has a jitter."""
    delays = {"delay": format_duration(retry.delay), "max_delay": format_duration(retry.max_delay)}
    return {"attempts": retry.attempts, "factor": retry.factor, **delays} | (
        {"jitter": retry.jitter} if retry.jitter else {}
    )


def split_on(options: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[type[BaseException], ...] | None]:
    """The options without their retry's `on`, and that."""
    retry = options.get("retry")
    if isinstance(retry, Retry) and retry.on is not None:
        return {**options, "retry": write_retry(retry)}, retry.on
    if isinstance(retry, Mapping) and "on" in retry:
        return split_on({**options, "retry": read_retry(retry)}) if retry["on"] is not None else (dict(options), None)
    return dict(options), None
