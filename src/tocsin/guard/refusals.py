"""How a caller is told no, and how the host hears of it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from tocsin import ops
from tocsin.errors import BadInput, TooLarge
from tocsin.model.rows import MINUTE

Code = Literal[
    "quota_exceeded",
    "task_not_allowed",
    "bad_schedule",
    "bad_args",
    "too_frequent",
    "in_the_past",
    "too_large",
    "needs_approval",
    "not_found",
]

QUIET_FOR = 5 * MINUTE
REMEMBERED_PRINCIPALS = 10_000


class Refused(BadInput):
    """A caller's request that was turned down. `code` is stable; the message says what would be accepted."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@contextmanager
def refusing(code: Code) -> Iterator[None]:
    """Give a code to the bad input that the block finds."""
    try:
        yield
    except Refused:
        raise
    except BadInput as error:
        raise Refused("too_large" if isinstance(error, TooLarge) else code, str(error)) from None


class Denials:
    """Publishes `quota.denied`, at most once in `QUIET_FOR` for each principal."""

    def __init__(self, publish: "Callable[[Sequence[ops.unit_of_work.PendingEvent], int], None]") -> None:
        self._publish = publish
        self._lock = threading.Lock()
        self._told: dict[str, tuple[int, int]] = {}  # when, and how many denials have gone untold since

    def add(self, principal: str, why: str, now: int) -> None:
        with self._lock:
            told_at, untold = self._told.pop(principal, (now - QUIET_FOR, 0))
            quiet = told_at <= now < told_at + QUIET_FOR
            self._told[principal] = (told_at, untold + 1) if quiet else (now, 0)
            if len(self._told) > REMEMBERED_PRINCIPALS:
                del self._told[next(iter(self._told))]
        if not quiet:
            more = f" (and {untold:,} more times since the last report)" if untold else ""
            self._publish(
                [ops.unit_of_work.PendingEvent("quota.denied", text=f"{principal} was refused{more}: {why}")], now
            )
