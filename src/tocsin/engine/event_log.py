"""The log's line for each event."""

from datetime import timedelta
from typing import TYPE_CHECKING

from tocsin._util.times import format_duration
from tocsin.model.rows import MINUTE, SECOND

if TYPE_CHECKING:
    from tocsin.ops.unit_of_work import PendingEvent


def log_line(event: "PendingEvent", now: int) -> str:
    what, run = event.name.partition(".")[2].replace("_", " ") or event.name, event.run
    why = f": {event.text}" if event.text else ""
    if run is None:
        return f"job {event.job} {what}{why}" if event.job else f"{event.name}{why}"
    if event.name == "run.retrying":
        what = f"will retry in {_seconds(run.due_at - now)}"
    elif run.missed > 1:
        what = f"skipped {run.missed:,} occurrences"
    elif run.started_at is not None and run.finished_at is not None:
        what += f" in {_seconds(run.finished_at - run.started_at)}"
    attempt = f", attempt {run.attempt}" if run.attempt > 1 or event.name == "run.retrying" else ""
    line = f"{run.job or run.task} (run {run.id}{attempt}) {what}{why}"
    errors = run.notes.get("errors") if event.name == "run.failed" and event.exception is None else None
    return f"{line}\n{errors[-1].rstrip()}" if errors and errors[-1].startswith("Traceback") else line


def _seconds(micros: int) -> str:
    if micros >= MINUTE:
        return format_duration(timedelta(seconds=round(micros / SECOND)))
    return f"{max(micros, 0) / 1000:.0f} ms" if micros < SECOND else f"{micros / SECOND:.1f} s"
