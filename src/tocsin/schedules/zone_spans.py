"""A zone's time line, cut into spans in which its clocks run evenly. Times are seconds since the epoch."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tocsin._util.times import from_micros
from tocsin.schedules.pattern import DAY

_BLOCK = 128 * DAY


class Span(NamedTuple):
    """From `start` up to but not including `end`, the clocks read `offset` ahead of UTC."""

    start: int
    end: int
    offset: int
    skipped: int = 0  # how far the clocks jumped forward at `start`
    repeated: bool = False  # whether they have shown these readings once already


def spans(zone: ZoneInfo, start: int, end: int, step: int = 1) -> Iterator[Span]:
    """The spans that overlap `start` up to `end`; latest first if `step` is -1."""
    for block in range(start // _BLOCK, (end - 1) // _BLOCK + 1)[::step]:
        for span in _spans_of_block(zone, block)[::step]:
            if span.start < end and span.end > start:
                yield span


@lru_cache(maxsize=16_384)
def _spans_of_block(zone: ZoneInfo, block: int) -> tuple[Span, ...]:
    start, end = block * _BLOCK, (block + 1) * _BLOCK
    # A repeat lasts a day at most, so one that began in the block before is seen too.
    changes = list(_changes(zone, start - 2 * DAY, end))
    skips = {at: shift for at, shift in changes if shift > 0}
    repeats = [range(at, at - shift) for at, shift in changes if shift < 0]
    cuts = {start, end, *skips, *(edge for repeat in repeats for edge in (repeat.start, repeat.stop))}
    return tuple(
        Span(a, b, _offset(zone, a), skips.get(a, 0), any(a in repeat for repeat in repeats))
        for a, b in pairwise(sorted(cut for cut in cuts if start <= cut <= end))
    )


def _changes(zone: ZoneInfo, start: int, end: int) -> Iterator[tuple[int, int]]:
    """When the offset changes, and by how much. `zoneinfo` does not tell, but no zone changes twice in a day."""
    probes = [(at, _offset(zone, at)) for at in range(start, end + 1, DAY)]
    for (at, before), (_, after) in pairwise(probes):
        if before != after:
            yield _first_second_with(zone, after, range(at, at + DAY + 1)), after - before


def _first_second_with(zone: ZoneInfo, offset: int, seconds: range) -> int:
    return seconds[bisect_left(seconds, True, key=lambda at: _offset(zone, at) == offset)]


def _offset(zone: ZoneInfo, at: int) -> int:
    return int((from_micros(at * 1_000_000).astimezone(zone).utcoffset() or timedelta()).total_seconds())
