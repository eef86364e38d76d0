"""Finding the run that kills its process, without failing the runs beside it (G9).

A run that has lost its process twice with no new checkpoint or step is a *suspect*. An instance starts suspects one
at a time, so that a further death points at one of them.
"""

from typing import Literal

from tocsin._util.digests import digest
from tocsin.model.rows import RunRow

SUSPECT_AFTER = 2
# A death beside runs that are no suspects may be their doing, so it takes several to fail the suspect.
MAX_BLAMED = 3
Company = Literal["none", "bystanders", "suspects"]  # what else its instance was running


def _progress(run: RunRow) -> str:
    return digest(f"{run.steps} {run.checkpoint}" if run.steps else run.checkpoint)


def deaths_of(run: RunRow) -> int:
    if run.notes_json is None or '"deaths"' not in run.notes_json:
        return 0
    notes = run.notes
    return (notes.get("deaths") or 0) if notes.get("died_at") == _progress(run) else 0


def is_suspect(run: RunRow) -> bool:
    return deaths_of(run) >= SUSPECT_AFTER


def watch_seconds(run: RunRow, lease: float) -> float:
    """How long a suspect keeps the next from starting. It grows, so that in the end a slow killer is alone too."""
    return lease * float(2 ** min(deaths_of(run) - SUSPECT_AFTER, 20))


def count_death(run: RunRow, company: Company) -> bool:
    """Returns whether the run is to fail as `crashed`."""
    suspected = is_suspect(run)
    blamed = (run.notes.get("blamed") or 0) + (company == "bystanders") if suspected else 0
    if suspected and (company == "none" or blamed >= MAX_BLAMED):
        return True
    run.note(deaths=deaths_of(run) + 1, died_at=_progress(run), blamed=blamed or None)
    return False
