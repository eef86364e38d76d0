"""What a review notes on a job for health to find: skips, retries and the deadline of `succeed_within`."""

from datetime import timedelta
from typing import Any

from tocsin._util.times import format_duration, in_utc, micros
from tocsin.model.overrides import overrides_of
from tocsin.model.policy import Policy
from tocsin.model.rows import DAWN, RUNNING, SKIPPED, SUCCEEDED, UNFINISHED, JobRow, RunRow
from tocsin.rules.snapshot import JobSnapshot, is_marked

# The flags in `JobRow.trouble`.
HAS_SKIPPED = 1  # its last occurrence was dropped, with no run under way
KEEPS_SKIPPING = 2
RETRYING = 4
OVERRIDDEN = 8

DROPPED = ("missed", "overlap", "dependency")  # the reasons for a skip that nobody asked for
SKIPS_TO_WARN = 3


def is_for_blackout(run: RunRow) -> bool:
    """Whether it was skipped for a blackout of its own job, or of one that it needs."""
    is_passed_on = run.reason == "dependency" and bool(run.notes.get("blackout"))
    return run.state == SKIPPED and (run.reason == "blackout" or is_passed_on)


def count_skips(job: JobRow, totals: dict[str, Any], run: RunRow) -> None:
    """A job keeps skipping if it has skipped several occurrences in a row, or some before each of its last runs."""
    if run.kind == "backfill":
        return
    if run.started_at is not None:
        _flag(job, HAS_SKIPPED, False)
        gaps = totals.pop("gaps_in_a_row", 0)
        if totals.pop("skips_in_a_row", 0):
            totals["gaps_in_a_row"] = gaps + 1
    elif run.reason in DROPPED and not is_for_blackout(run):
        totals["skips_in_a_row"], totals["last_skip"] = totals.get("skips_in_a_row", 0) + (run.missed or 1), run.reason
        _flag(job, HAS_SKIPPED, run.reason != "overlap")
    _flag(job, KEEPS_SKIPPING, max(totals.get("skips_in_a_row", 0), totals.get("gaps_in_a_row", 0)) >= SKIPS_TO_WARN)


def note_retries(snapshot: JobSnapshot) -> None:
    _flag(snapshot.job, RETRYING, any(run.state in UNFINISHED and is_marked(run, "retrying") for run in snapshot.runs))


def note_overrides(job: JobRow) -> None:
    _flag(job, OVERRIDDEN, bool(overrides_of(job)) and job.state != "retired")


def _flag(job: JobRow, flag: int, is_set: bool) -> None:
    job.trouble = (job.trouble or 0) & ~flag | flag * is_set or None


def watch_deadline(snapshot: JobSnapshot) -> None:
    """Set `late_at`. A success answers every occurrence before it, but for those whose own run is still to end."""
    job, within = snapshot.job, snapshot.policy.succeed_within
    if within is None and job.late_at is None:
        return
    if within is None or job.state in ("retired", "disabled", "pending_approval") or (job.ended_at and job.reason):
        job.late_at = None
        job.note(unmet=None, told_late=None)
        return
    unmet, span = job.notes.get("unmet"), micros(within)
    owed = [run for run in snapshot.runs if run.kind == "scheduled" and run.state in UNFINISHED]
    successes = [run.finished_at or 0 for run in snapshot.counted if run.state == SUCCEEDED and run.kind != "backfill"]
    if successes and unmet is not None and unmet + span < min(successes):  # no review came in between
        _tell_late(snapshot, unmet, within)
    if successes or unmet is None or (unmet > snapshot.now and snapshot.timeline):  # a coming one may have moved
        after = max(snapshot.first_floor, job.totals.get("last_success", DAWN))
        times = [run.scheduled_for for run in owed if run.started_at is not None or not (successes or unmet)]
        coming = snapshot.timeline.next_to_run(after) if snapshot.timeline else None
        unmet = min(times if coming is None else [coming, *times], default=None)
    job.note(unmet=unmet)
    job.late_at = None if unmet is None else unmet + span
    if unmet is not None and unmet + span <= snapshot.now:
        _tell_late(snapshot, unmet, within)
    else:
        job.note(told_late=None)


def _tell_late(snapshot: JobSnapshot, unmet: int, within: timedelta) -> None:
    if not snapshot.job.notes.get("told_late"):
        snapshot.job.note(told_late=True)
        text = f"no success within {format_duration(within)} of its occurrence of {in_utc(unmet)}"
        snapshot.events.append(("job.late", text))


def is_slow(run: RunRow, policy: Policy, now: int) -> bool:
    """Each start is timed by itself, so that waiting to retry, or for input, does not count."""
    began = run.claimed_at or run.started_at or now
    return run.state == RUNNING and policy.warn_after is not None and now - began >= micros(policy.warn_after)
