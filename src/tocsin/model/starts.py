"""The record of each time that a run was started: where, when, and how that ended.

A claim only sets `host` and `claimed_at`. When that start ends it moves to the run's notes, unless the run has
succeeded: then the row tells it already, so a success writes nothing for it.
"""

from dataclasses import dataclass
from datetime import datetime

from tocsin._util.times import from_micros
from tocsin.model.rows import FAILED, RUNNING, SUCCEEDED, RunRow

MAX_KEPT = 100
MAX_REASON = 200


@dataclass(frozen=True)
class Start:
    """One time that a run was started.

    Attributes:
        host: The host name and process id.
        outcome: A state of a run, or `continued`, `waiting` (in a step), `interrupted` (handed back, as at a
            shutdown) or `died` (recovered from a dead instance).
        log: The `attempt` to pass to `logs`, if it logged anything.
    """

    host: str | None
    started_at: datetime
    ended_at: datetime | None
    outcome: str
    reason: str | None = None
    log: int | None = None


def starts_of(run: RunRow) -> list[Start]:
    noted = run.notes.get("starts") or ()
    starts = [Start(host, from_micros(at), from_micros(end), *rest[:3]) for host, at, end, *rest in noted]
    if (at := _unnoted_start(run)) is not None:
        ended = None if run.finished_at is None else from_micros(max(run.finished_at, at))
        starts.append(
            Start(run.host, from_micros(at), ended, run.state, run.reason if ended else None, run.notes.get("log"))
        )
    return starts


def note_end(run: RunRow, outcome: str, reason: str | None, now: int) -> None:
    """Call it while the row still shows the start."""
    if (at := _unnoted_start(run)) is not None:
        entry = [run.host, at, max(now, at), outcome, reason and reason[:MAX_REASON], run.notes.get("log")]
        run.note(starts=[*(run.notes.get("starts") or ()), entry][-MAX_KEPT:], log=None)
    run.claimed_at = None


def _unnoted_start(run: RunRow) -> int | None:
    if run.state not in (RUNNING, SUCCEEDED, FAILED):
        return None
    # Release 1.0 does not set `claimed_at`, so of its starts only a first one can be told.
    return run.claimed_at or (run.started_at if run.attempt == 1 and "starts" not in run.notes else None)
