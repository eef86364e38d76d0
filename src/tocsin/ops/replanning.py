"""Planned runs are stored as instants, which an update of the zone data or of the holidays may make wrong."""

from functools import lru_cache

from tocsin._util.times import from_micros
from tocsin.errors import TocsinError
from tocsin.model.definitions import stored_schedule
from tocsin.schedules import bind, traits
from tocsin.store import planned
from tocsin.store.session import Session

PAGE = 1000


def moved(db: Session, after: str = "") -> tuple[list[str], str | None]:
    """Of a page of jobs, those whose planned run is not the next by this process's data; and a full page's last."""
    now, rows = db.now(), planned.by_outside_rules(db, after, PAGE)

    @lru_cache(maxsize=4096)
    def is_next(text: str, zone: str, origin: int | None, at: int) -> bool:
        schedule = bind(stored_schedule(text), zone, None if origin is None else from_micros(origin))
        return schedule.next_after(from_micros(min(now, at - 1))) == from_micros(at)

    def has_moved(row: planned.Planned) -> bool:
        if row.at is None:
            return False
        try:
            kind = traits(stored_schedule(row.schedule))
            origin = row.origin if kind.counts_from_origin else None
            return not kind.fixed_delay and not is_next(row.schedule, row.tz, origin, row.at)
        except (TocsinError, ValueError):  # its own review will say so
            return False

    return [row.job for row in rows if has_moved(row)], rows[-1].job if len(rows) == PAGE else None
