"""Runs for past occurrences."""

from itertools import takewhile

from tocsin._util.times import in_utc, parse_instant, parse_zone, to_micros
from tocsin.errors import BadInput, Conflict, short_repr
from tocsin.model.rows import LINED_UP, JobRow, RunRow
from tocsin.ops.commit import write_runs
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.jobs import check_can_run, run_of
from tocsin.store import job_work, runs


def backfill(work: UnitOfWork, name: str, start: object, end: object, rerun: bool, actor: str | None) -> list[RunRow]:
    job = work.job(name)
    check_can_run(job, "be backfilled")
    first = to_micros(parse_instant(start, parse_zone(job.tz), "start"))
    last = to_micros(parse_instant(end, parse_zone(job.tz), "end"))
    if last < first:
        raise BadInput(
            f"the end of the backfill, {short_repr(str(end))}, is before its start, {short_repr(str(start))}"
        )
    work.review(job)  # an occurrence that is merely late gets its scheduled run, and no other
    snapshot = work.snapshot(job)
    timeline, last = snapshot.timeline, min(last, work.now)
    if timeline is None or timeline.delay:
        cause = "its occurrences depend on when runs finish" if timeline else "its schedule cannot be read from here"
        raise Conflict(f"job {name!r} cannot be backfilled: {cause}")
    work.options.sizes.runs(timeline.count(first - 1, last), f"this backfill of {name!r}")
    occurrences = list(takewhile(lambda at: at <= last, timeline.following(first - 1)))
    covered = set() if rerun or not occurrences else _covered(work, job, occurrences[0], last)
    # For its progress. One that begins while another is unfinished adds to that.
    left = job_work.count(work.db, name).get("backfill", 0)
    size = max(job.notes.get("backfill_size") or 0, left) if left else 0
    job.note(backfill_size=size + len({*occurrences} - covered) or None)
    added, previous = [], timeline.before(first)
    for occurrence in occurrences:
        if occurrence not in covered:
            added.append(work.add_run(run_of(job, snapshot.policy, "backfill", occurrence, work.now, previous)))
            added[-1].state = LINED_UP
        previous = occurrence
    # A job that is paused or behind has not come to these yet, and must not run them again when it does.
    if ahead := {run.scheduled_for for run in added if run.scheduled_for > job.floor}:
        if first <= (timeline.after(job.floor) or first):  # it leaves no gap, so the cursor can stand for them all
            job.cursor_at = max(ahead)
        else:
            job.note(taken=sorted(ahead.union(job.notes.get("taken") or ())))
    work.add_audit(actor, "backfill", job, f"{len(added)} runs from {in_utc(first)} to {in_utc(last)}")
    return added


def _covered(work: UnitOfWork, job: JobRow, first: int, last: int) -> set[int]:
    pruned = job.notes.get("pruned_through")
    if pruned is not None and first <= pruned:
        raise Conflict(
            f"the history of {job.name!r} up to {in_utc(pruned)} was pruned, so there is no telling what ran: "
            "start later, or repeat every occurrence with rerun"
        )
    write_runs(work)
    return runs.covered(work.db, job.name, first, last)
