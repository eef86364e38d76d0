"""A job's occurrences within its bounds, in microseconds."""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b

from tocsin._util.times import from_micros, micros, to_micros
from tocsin.model.policy import Policy
from tocsin.model.rows import DAWN, JobRow
from tocsin.schedules import Blackout, Once, Schedule, bind, count_between, traits


@lru_cache(maxsize=4096)
def _bound(schedule: Schedule, zone: str, origin: int | None) -> Schedule:
    return bind(schedule, zone, None if origin is None else from_micros(origin))


def _step(schedule: Schedule, instant: int, forward: bool) -> int | None:
    found = (schedule.next_after if forward else schedule.previous_before)(from_micros(instant))
    return None if found is None else to_micros(found)


# Many jobs share a schedule and come due together. A callable is asked afresh, as its answer may change.
_remembered_step = lru_cache(maxsize=4096)(_step)


def job_schedule(job: JobRow, schedule: Schedule) -> Schedule:
    """`schedule` in the job's zone and, for an interval, on the job's own grid."""
    return _bound(schedule, job.tz, job.origin if traits(schedule).counts_from_origin else None)


def end_of(job: JobRow, policy: Policy) -> int | None:
    ends = [to_micros(policy.ends_at)] if policy.ends_at else []
    return min([*ends, job.expires_at]) if job.expires_at is not None else min(ends, default=None)


def is_in_bounds(job: JobRow, policy: Policy, instant: int) -> bool:
    end = end_of(job, policy)
    return (end is None or instant <= end) and not (policy.starts_at and instant < to_micros(policy.starts_at))


class Timeline:
    def __init__(self, job: JobRow, schedule: Schedule, policy: Policy) -> None:
        self._name = job.name
        self._step = _step if job.is_local else _remembered_step
        self._jitter = policy.jitter
        self._opens = to_micros(policy.starts_at) - 1 if policy.starts_at else DAWN
        self._closes = end_of(job, policy)
        self._schedule: Schedule | None = job_schedule(job, schedule)
        self.blackout = Blackout(policy.blackout, job.tz) if policy.blackout else None
        self.traits = traits(schedule)
        # A fixed delay has one occurrence at a time, which `restart` sets.
        self.delay = micros(self.traits.fixed_delay) if self.traits.fixed_delay else None

    def restart(self, finished_at: int | None) -> None:
        """Count the fixed delay from `finished_at`; with none, a run is still under way and nothing is due."""
        if self.delay is not None:
            due = None if finished_at is None else max(finished_at + self.delay, self._opens + 1)
            self._schedule = None if due is None else Once(from_micros(due))

    def after(self, instant: int) -> int | None:
        found = self._step(self._schedule, max(instant, self._opens), True) if self._schedule else None
        return None if found is None or (self._closes is not None and found > self._closes) else found

    def next_to_run(self, instant: int) -> int | None:
        """As `after`, but passing over the occurrences in a blackout."""
        return self.blackout.next_outside(self.after, instant) if self.blackout else self.after(instant)

    def before(self, instant: int) -> int | None:
        """The occurrence before `instant`, whatever the bounds."""
        return self._step(self._schedule, instant, False) if self._schedule else None

    def latest(self, through: int) -> int | None:
        found = self.before(self._clip(through) + 1)
        return found if found is not None and found > self._opens else None

    def following(self, instant: int, *, to_run: bool = False) -> Iterator[int]:
        after = self.next_to_run if to_run and self.blackout else self.after
        occurrence = after(instant)
        while occurrence is not None:
            yield occurrence
            occurrence = after(occurrence)

    def count(self, after: int, through: int) -> int:
        start, end = max(after, self._opens), self._clip(through)
        if self._schedule is None or end <= start:
            return 0
        return count_between(self._schedule, from_micros(start), from_micros(end))

    def due(self, occurrence: int) -> int:
        """The occurrence plus its jitter, which is a hash so that every instance and restart agrees on it."""
        if self._jitter is None:
            return occurrence
        least, most = map(micros, self._jitter)
        if (following := self.after(occurrence)) is not None:
            # A tenth of the gap stays free, or the next occurrence would replace the run before it could start.
            most = min(most, (following - occurrence) * 9 // 10)
            least = min(least, most)
        draw = int.from_bytes(blake2b(f"{self._name} {occurrence}".encode(), digest_size=8).digest())
        return occurrence + least + draw % (most - least + 1)

    def _clip(self, instant: int) -> int:
        return instant if self._closes is None else min(instant, self._closes)
