"""What each database provides for claims and plain successes, and the SQL that they share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from tocsin.store import tables
from tocsin.store.dialects.batches import Values

# Which of the timed runs that are due are made ready at once, by whether it is the newest.
PROMOTED = {False: "ORDER BY queue_at LIMIT 10000", True: "ORDER BY queue_at DESC LIMIT 100"}
RUN_COLUMNS = ", ".join(tables.STORED_FIELDS[tables.queue])
# What a plain success carries over from the queue to the history as it is.
CARRIED = ", ".join(
    sorted({*tables.queue.c.keys()} & {*tables.history.c.keys()} - {"state", "reason", "finished_at", "result"})
)
COPY_TO_HISTORY = f"""INSERT INTO tocsin_history ({CARRIED}, state, missed, finished_at, result)
    SELECT {CARRIED}, state, 0, finished_at, result FROM tocsin_queue"""


class Claim(NamedTuple):
    """The parameters of one claim. It takes the most urgent ready runs of these tasks in one queue."""

    namespace: str
    owner: int
    token: int
    host: str
    host_name: str
    queue: str
    tasks: tuple[str, ...]  # sorted
    limit: int
    max_niceness: int  # less urgent runs are left, since another queue has more urgent ones
    by_task: bool  # other tasks' runs are in the way, so go through each task's own
    now: int
    due_by: int  # the same as `now`, but for `tick`, which stops the clock for what counts as due
    promoting: bool = False  # timed runs have come due, and must first be made ready


class Head(NamedTuple):
    """As much of a ready run as it takes to choose it."""

    queue: str
    niceness: int
    queue_at: int
    id: int
    task: str
    bucket: str | None


class Success(NamedTuple):
    """A result that leads to nothing else."""

    id: int
    token: int | None
    finished_at: int
    result: str | None


class Claiming(ABC):
    """Where the database allows, each step is one statement outside any transaction, so no lock waits for the GIL."""

    needs_transaction = False

    @abstractmethod
    def heads(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        """With no lock: the first `limit` ready runs of any task, in the queues after `queue`, by queue and urgency."""

    @abstractmethod
    def most_urgent(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        """With no lock: the `Head` values of the runs that this claim asks for."""

    @abstractmethod
    def claim(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        """Take those of them that have no bucket, unless a pause forbids it, and return them as `RunRow` values."""

    @abstractmethod
    def promote(self, conn: Connection, namespace: str, now: int, *, newest: bool = False) -> None:
        """Make ready the timed runs that are due, as `PROMOTED` says."""

    @abstractmethod
    def succeed(self, conn: Connection, successes: Sequence[Success], *, archive: bool) -> int:
        """End the runs that meet `UNDISTURBED` and are not locked, and return how many. `archive` also moves them."""

    def move_to_history(self, conn: Connection, ids: Sequence[int]) -> None:
        """Archive successes that were left in the queue table."""
        chosen = f"WHERE id IN ({','.join(map(str, ids))})"
        conn.exec_driver_sql(f"{COPY_TO_HISTORY} {chosen}")
        conn.exec_driver_sql(f"DELETE FROM tocsin_queue {chosen}")


# These have `:named` parameters, the fields of `Claim`.
HEAD_COLUMNS = ", ".join(Head._fields)
URGENT_FIRST = "ORDER BY niceness, queue_at, id"
_AVAILABLE = (
    "(expires_at IS NULL OR expires_at > :due_by) AND (owner IS NULL OR owner = :owner) "
    "AND (only_host IS NULL OR only_host = :host_name)"
)
READY_IN_QUEUE = (
    f"namespace = :namespace AND state = 'ready' AND queue = :queue AND niceness <= :max_niceness AND {_AVAILABLE}"
)
_START = "CASE WHEN due_at > :now THEN due_at ELSE :now END"
# `ops.limits` does the same in Python.
CLAIMED = (
    "state = 'running', owner = :owner, token = :token, host = :host, attempt = attempt + 1, "
    f"started_at = coalesce(started_at, {_START}), claimed_at = {_START}"
)
UNDISTURBED = "cancelling = 0 AND follower IS NULL"
# Its job's review will move it to the history, the most urgent job first.
SUCCEEDED_IN_QUEUE = "state = 'succeeded', reason = NULL, owner = NULL, token = NULL, queue_at = coalesce(review_by, 0)"


def heads_sql(hint: str = "") -> str:
    return f"""SELECT {HEAD_COLUMNS} FROM tocsin_queue {hint}
        WHERE namespace = :namespace AND state = 'ready' AND queue > :queue AND {_AVAILABLE}
        ORDER BY queue, niceness, queue_at, id LIMIT :limit"""


def not_paused(among_tasks: str) -> str:
    """The claimer leaves out what it knows to be paused. This stops a claim from missing a pause that is newer."""
    return f"""NOT EXISTS (SELECT 1 FROM tocsin_holds WHERE namespace = :namespace AND (kind = 'queue' AND name = :queue
        OR kind = 'store' OR kind = 'host' AND name = :host_name OR kind = 'task' AND name {among_tasks}))"""
