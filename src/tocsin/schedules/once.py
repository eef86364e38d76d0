"""A single instant."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any

from tocsin._util.times import Instant, from_micros, parse_datetime, parse_instant
from tocsin.schedules.base import Schedule, Traits
from tocsin.schedules.wording import moment_in_words


@dataclass(frozen=True, init=False, repr=False)
class Once(Schedule):
    """Fires once, at `instant`."""

    # A local time is kept as written, so that it follows the zone that finally applies, and that zone's rules.
    _moment: datetime

    def __init__(self, instant: Instant, *, tz: str | tzinfo | None = None) -> None:
        super().__init__(tz, _moment=parse_datetime(instant))

    @property
    def instant(self) -> datetime:
        """The instant in UTC; naive while it has neither an offset nor a zone to be read in."""
        return parse_instant(self._moment, self._zone) if self.tz else self._moment

    def _next(self, after: int, until: int | None) -> int | None:
        at = self._micros(self._moment)
        return at if at > after else None

    def _previous(self, before: int) -> int | None:
        at = self._micros(self._moment)
        return at if at < before else None

    def _count(self, after: int, until: int) -> int:
        return int(after < self._micros(self._moment) <= until)

    def _shortest_gap(self) -> None:
        return None

    def _moved_from(self, at: int) -> datetime | None:
        if self._moment.tzinfo or at != self._micros(self._moment):
            return None
        return None if from_micros(at).astimezone(self._zone).replace(tzinfo=None) == self._moment else self._moment

    def _traits(self) -> Traits:
        return Traits(is_one_shot=True)

    def _words(self) -> str:
        return f"once, on {moment_in_words(self._moment, self.tz)}"

    def _arguments(self) -> list[str]:
        return [repr(self._moment.isoformat())]

    def _spec(self) -> dict[str, Any]:
        return {"at": self._moment.isoformat()}
