"""When a job first runs, whether that needs a person's approval, and whether an approval covers a change."""

from dataclasses import replace

from tocsin._util.times import duration_in_words, from_micros, micros, parse_zone
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Refused, refusing
from tocsin.guard.schedules import members_of
from tocsin.model.definitions import stored_schedule
from tocsin.model.policy import load_policy
from tocsin.model.rows import DAWN, DAY, ONE_SHOT_GRACE, JobRow
from tocsin.rules.timeline import Timeline, end_of
from tocsin.schedules import Schedule, bind, traits

WEEK = 7 * DAY
# Whole weeks, so that moving a job to another hour or weekday changes no count.
COMPARED_FOR = 520 * WEEK
_CHECKPOINTS = (WEEK, 5 * WEEK, 52 * WEEK)
# Counting a union exactly means visiting its occurrences.
_MOST_VISITED = 1500


def recurs(job: JobRow) -> bool:
    return not traits(stored_schedule(job.schedule)).is_one_shot


def end_of_ttl(limits: Limits, now: int) -> int | None:
    return None if limits.ttl is None else now + micros(limits.ttl)


def next_occurrence(job: JobRow, now: int) -> int | None:
    """Whatever its `ttl`. For a one-shot, its only one, even if that has passed."""
    return _timeline(replace(job, expires_at=None)).after(now if recurs(job) else DAWN)


def first_run(job: JobRow, now: int) -> int:
    with refusing("bad_schedule"):
        first = next_occurrence(job, now)
    if first is not None and first >= now - ONE_SHOT_GRACE:
        return max(first, now)
    schedule = bind(stored_schedule(job.schedule), job.tz)
    local = from_micros(now).astimezone(parse_zone(job.tz)).isoformat(timespec="seconds")
    if schedule.next_after(from_micros(now)) is None:
        raise Refused("in_the_past", f"{schedule.describe()} is in the past: it is now {local}, so give a later time")
    raise Refused(
        "bad_schedule", f"{schedule.describe()} has no time to come between starts_at and ends_at: it is now {local}"
    )


def needs_approval(limits: Limits, job: JobRow, lead: int) -> bool:
    return limits.beyond != "allow" and (recurs(job) or lead > micros(limits.max_horizon))


def refuse_if_denied(limits: Limits, job: JobRow) -> None:
    if limits.beyond == "deny":
        raise Refused(
            "needs_approval",
            f"{'a recurring job' if recurs(job) else 'a run that far ahead'} is beyond your limits: ask for a single "
            f'run ({{"at": …}}) within max_horizon, {duration_in_words(limits.max_horizon)} from now',
        )


def asks_no_more(old: JobRow, new: JobRow, now: int) -> bool:
    """The same arguments, no later end, and no more occurrences before it. A one-shot ends with its occurrence."""
    if old.args != new.args or (recurs(new) and not recurs(old)):
        return False
    if has_same_times(old, new):
        return True
    approved, asked = _end(old, now), _end(new, now)
    if not recurs(new) and (next_occurrence(new, now) or 0) > (approved or now + COMPARED_FOR):
        return False
    if approved is not None and (asked is None or asked > approved):
        return False
    if not recurs(old):
        return True
    end = min(approved or now + COMPARED_FOR, now + COMPARED_FOR)
    # Where the end is far off, a total alone would let years of runs be spent in a week.
    limits = [(now + span, 1) for span in _CHECKPOINTS if end == now + COMPARED_FOR] + [(end, 0)]
    return all(_count(new, now, until)[1] <= _count(old, now, until)[0] + slack for until, slack in limits)


def has_same_times(old: JobRow, new: JobRow) -> bool:
    return (old.schedule, old.tz, old.policy) == (new.schedule, new.tz, new.policy)


def _end(job: JobRow, now: int) -> int | None:
    return end_of(job, load_policy("{}", job.policy)) if recurs(job) else next_occurrence(job, now)


def _timeline(job: JobRow, schedule: Schedule | None = None) -> Timeline:
    return Timeline(job, schedule or stored_schedule(job.schedule), load_policy("{}", job.policy))


def _count(job: JobRow, after: int, until: int) -> tuple[int, int]:
    """The least and the most occurrences that it may have."""
    schedule = stored_schedule(job.schedule)
    each = [_timeline(job, bind(member, job.tz)).count(after, until) for member in members_of(schedule)]
    if len(each) == 1 or sum(each) > _MOST_VISITED:
        return max(each), sum(each)
    exact = _timeline(job).count(after, until)
    return exact, exact
