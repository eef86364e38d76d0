"""Storing attempts' progress and logs, fenced by the claim (G5), and reading logs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tocsin.errors import BadInput, short_repr
from tocsin.model.records import Progress
from tocsin.model.rows import FINISHED, NEVER, LogRow, RunRow
from tocsin.ops import queries
from tocsin.store import logs, queue
from tocsin.store.session import Session

KEPT_ATTEMPTS = 100
PAGE_PIECES = 200


class LogPart(NamedTuple):
    pieces: list[tuple[int, bytes]]  # each with its offset
    gap: range  # the offsets that are no longer kept
    is_private: bool

    @property
    def end(self) -> int:
        return self.pieces[-1][0] + len(self.pieces[-1][1])


@dataclass
class LogPlace:
    """Where an attempt's log has been written, by transactions that may or may not have committed."""

    attempt: int = 0
    end: int = 0


@dataclass(eq=False)
class Update:
    run: RunRow  # as it was claimed
    progress: Progress | None
    log: LogPart | None
    place: LogPlace


class LogPage(NamedTuple):
    text: str
    next: str  # as `after`, it reads on from here
    has_more: bool  # already
    has_ended: bool  # no more will come, unless the run is retried by hand
    is_private: bool


class LogEnd(NamedTuple):
    text: str
    is_cut: bool  # more is stored before it
    is_private: bool


def store(db: Session, updates: Sequence[Update]) -> tuple[set[Update], list[RunRow]]:
    """Returns the updates that were stored, and the runs whose claims are lost. The rest are locked for now."""
    ids = {update.run.id for update in updates}
    locked = {run.id: run for run in queue.lock(db, ids, skip_locked=True)}
    held = queue.claims(db, [*ids - locked.keys()])
    stored, lost, rows = set[Update](), list[RunRow](), list[LogRow]()
    for update in updates:
        if (run := locked.get(update.run.id)) is not None and run.token == update.run.token:
            stored.add(update)
            notes = run.notes_json
            if update.progress is not None:
                run.note(progress=vars(update.progress))
            if update.log is not None:
                rows += _make_room(db, run, update.log, update.place)
                run.note(log=update.place.attempt)
            if run.notes_json != notes:
                queue.save_notes(db, run)
        elif update.run.id not in held:
            lost.append(update.run)
    logs.add(db, rows)
    return stored, lost


def _make_room(db: Session, run: RunRow, part: LogPart, place: LogPlace) -> list[LogRow]:
    if not place.attempt:
        # A run's own count starts again after `Continue` or `retry`, and passes over an attempt that was handed back.
        place.attempt = max(run.attempt, logs.last_attempt(db, run.id) + 1)
    if part.pieces[0][0] == 0 and place.attempt > KEPT_ATTEMPTS:
        logs.remove_attempts(db, run.id, place.attempt - KEPT_ATTEMPTS)
    if part.pieces[0][0] < place.end:  # the reply to a commit may have been lost
        logs.remove_pieces(db, run.id, place.attempt, range(part.pieces[0][0], NEVER))
    if part.gap:
        logs.remove_pieces(db, run.id, place.attempt, part.gap)
    place.end = max(place.end, part.end)
    return [
        LogRow(run.id, place.attempt, start, start + len(data), int(part.is_private), data.decode())
        for start, data in part.pieces
    ]


def read(db: Session, run_id: int, attempt: int | None, after: str | None) -> LogPage:
    """A page of one attempt's log, or of all in order."""
    # These come first, so that the log of what has ended is whole.
    run = queries.run(db, run_id)
    is_over = run.state in FINISHED or (attempt is not None and logs.last_attempt(db, run_id) > attempt)
    number, offset = _read_cursor(after)
    if attempt is not None and attempt != number:
        number, offset = attempt, 0
    rows = logs.after(db, run_id, number, offset, only=attempt is not None, limit=PAGE_PIECES)
    if not rows:
        # What release 1.0 ran, and a call over HTTP, has an output but no log.
        is_unlogged = is_over and offset == 0 and attempt in (None, run.attempt) and not logs.last_attempt(db, run_id)
        output = run.notes.get("output") if is_unlogged else None
        return LogPage(output or "", f"{number}-{1 if output else offset}", False, is_over, False)
    has_more, is_private = len(rows) == PAGE_PIECES, any(row.is_private for row in rows)
    text, cursor = "".join(_with_marks(rows, number, offset)), f"{rows[-1].attempt}-{rows[-1].end_byte}"
    return LogPage(text, cursor, has_more, is_over and not has_more, is_private)


def read_end(db: Session, run_id: int, attempt: int, size: int) -> LogEnd:
    """The pieces of an attempt's log that start in its last `size` bytes."""
    rows = logs.last_pieces(db, run_id, attempt, size)
    if not rows:
        return LogEnd("", False, False)
    text = "".join(_with_marks(rows, attempt, rows[0].start_byte))
    return LogEnd(text, rows[0].start_byte > 0, any(row.is_private for row in rows))


def _read_cursor(after: str | None) -> tuple[int, int]:
    if (found := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,18})", after or "0-0")) is None:
        raise BadInput(f"bad after {short_repr(after)}: give the `next` of the page before")
    return int(found[1]), int(found[2])


def _with_marks(rows: Sequence[LogRow], attempt: int, offset: int) -> Iterator[str]:
    for row in rows:
        if row.attempt != attempt:
            if row.attempt > 1:
                yield "\n" * bool(offset) + f"[attempt {row.attempt}]\n"
            attempt, offset = row.attempt, 0
        if row.start_byte > offset:
            yield f"\n[… {row.start_byte - offset:,} bytes left out …]\n"
        yield row.content
        offset = row.end_byte
