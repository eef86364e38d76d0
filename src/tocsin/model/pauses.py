"""Why something is paused, and until when."""

from typing import NamedTuple

from tocsin._util.times import in_utc
from tocsin.model.rows import JobRow

# The kind and name of the hold on a restored store, under which no run starts.
RESTORED = ("store", "restored")


def holds_on(queue: str | None = None, task: str | None = None, host: str | None = None) -> set[tuple[str, str | None]]:
    """The kind and name of each hold that would keep such a run from starting."""
    return {RESTORED, ("queue", queue), ("task", task), ("host", host)}


class Terms(NamedTuple):
    """What a person says of a pause or an override."""

    actor: str | None = None
    reason: str | None = None
    until: int | None = None

    def after(self, text: str) -> str:
        """As in "paused by ada until 2027-01-04 04:00:00 UTC: the bank is down"."""
        by = f" by {self.actor}" if self.actor else ""
        end = "" if self.until is None else f" until {in_utc(self.until)}"
        return f"{text}{by}{end}" + (f": {self.reason}" if self.reason else "")


def paused_until(job: JobRow) -> int | None:
    """When a paused job resumes by itself, which it does only if each of its pauses has an end."""
    notes = job.notes if job.state == "paused" else {}
    ends = notes.get("held_until") or {}
    return max(ends.values()) if ends and ends.keys() >= (notes.get("holds") or {}).keys() else None
