"""What each database provides for claims."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from tocsin.store import tables
from tocsin.store.dialects.batches import Values

PROMOTED_AT_ONCE = 10_000
RUN_COLUMNS = ", ".join(tables.STORED_FIELDS[tables.queue])
# What a plain success carries over from the queue to the history as it is.
CARRIED = ", ".join(c.name for c in tables.queue.c if c.name in tables.history.c and c.name not in ("state", "reason"))


class Claim(NamedTuple):
    """The parameters of one claim."""

    owner: int
    token: int
    host: str
    tasks: tuple[str, ...]  # sorted
    limit: int
    now: int
    due_by: int  # the same as `now`, but for `tick`, which stops the clock for what counts as due
    promoting: bool  # timed runs have come due, and must first be made ready


class Success(NamedTuple):
    """A result that leads to nothing else."""

    id: int
    token: int | None
    finished_at: int
    result: str | None


class FastPath(ABC):
    """The hot steps as single statements outside any transaction, so that no lock waits for Python's GIL."""

    @abstractmethod
    def claim(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        """Take ready runs that have no bucket, and return them as `RunRow` values."""

    @abstractmethod
    def succeed(self, conn: Connection, successes: Sequence[Success]) -> int:
        """Move to the history the runs that still have their token and no request to cancel. Returns how many."""


class Claiming(ABC):
    fast: FastPath | None = None

    @abstractmethod
    def ready(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        """Lock the most urgent ready runs that nobody else has locked."""

    @abstractmethod
    def promote(self, conn: Connection, namespace: str, now: int) -> None:
        """Make ready the timed runs that are due."""


def claimable(owner: str, due_by: str) -> str:
    """The SQL condition on a ready run, given the placeholders for the claimant and the time."""
    return f"state = 'ready' AND (expires_at IS NULL OR expires_at > {due_by}) AND (owner IS NULL OR owner = {owner})"


def claimed(owner: str, token: str, host: str, now: str) -> str:
    """The SQL assignments that make a run someone's; `ops.claims` does the same in Python."""
    return (
        f"state = 'running', owner = {owner}, token = {token}, host = {host}, attempt = attempt + 1, "
        f"started_at = coalesce(started_at, CASE WHEN due_at > {now} THEN due_at ELSE {now} END)"
    )
