"""The checks of `rules.health` that are about single jobs and runs."""

from collections.abc import Iterator
from shlex import quote

from tocsin._util.times import format_duration, in_utc
from tocsin.model.facts import Facts
from tocsin.model.findings import Finding
from tocsin.model.overrides import overrides_of
from tocsin.model.pauses import Terms
from tocsin.model.rows import DAY, ENDED, FAILED, SECOND, JobRow, RunRow
from tocsin.rules.jobs import AUTOMATIC
from tocsin.rules.overlap import why_turn_is_kept
from tocsin.rules.troubles import KEEPS_SKIPPING, RETRYING, SKIPS_TO_WARN, is_slow

CLOCK_SLACK = 5 * SECOND
CLASH_WARNS_FOR = DAY
MAX_CAUSE = 200
_WHY_SKIPPED = {
    "overlap": "an earlier run was still going: cancel it if it hangs, or schedule the job less often",
    "missed": "none could start in time: look for a worker that is down or paused, else add slots or run it less often",
    "dependency": "a job that it needs did not succeed: mend that one",
}
_WHY_DROPPED = {
    "missed": "missed",
    "expired": "not started before it expired",
    "dependency": "skipped for a job it needs",
}


def overdue(facts: Facts) -> Iterator[Finding]:
    for name in facts.overdue:
        why = why_turn_is_kept(run for run in facts.suspended if run.job == name)
        yield Finding(f"job {name!r} is overdue{why}", "job_overdue", name)


def troubled(facts: Facts) -> Iterator[Finding]:
    for job in facts.jobs:
        for code, text in (*_problems(job, facts), *_warnings(job, facts), *_overrides(job)):
            yield Finding(f"job {job.name!r} {text}", code, job.name)


def _problems(job: JobRow, facts: Facts) -> Iterator[tuple[str, str]]:
    if job.state == "disabled" and job.reason:
        advice = "its callable is tried again each minute" if job.is_local else "declare or add it again"
        yield "job_parked", f"is parked, {job.reason}: {advice}"
    if job.state == "active" and job.cursor_at is not None and job.cursor_at > facts.jobs_read_at + CLOCK_SLACK:
        text = f"has already run its occurrence of {in_utc(job.floor)}, which is ahead of the store's clock"
        yield "clock_set_back", f"{text}: the clock was set back, and nothing is due until it catches up"
    if job.late_at is not None and job.late_at <= facts.now:
        advice = f"`tocsin runs {quote(job.name)}` shows why"
        yield "job_late", f"is late: it was to succeed by {in_utc(job.late_at)}; {advice}"


def _warnings(job: JobRow, facts: Facts) -> Iterator[tuple[str, str]]:
    name, totals, trouble = quote(job.name), job.totals, job.trouble or 0
    # Pausing one job is routine, so it is worth a word only if no person did it, or if this job is asked about.
    if job.state == "paused" and (AUTOMATIC in (job.notes.get("holds") or ()) or facts.only_job):
        yield "job_paused", f"is paused ({_short(job.reason)}): `tocsin resume {name}` lifts that"
    if job.state == "retired" and job.reason and facts.now - (job.ended_at or 0) < CLASH_WARNS_FOR:
        yield "job_retired", f"was retired, as {job.reason}"
    if job.failures_in_a_row and job.state not in ENDED:
        streak = "its last run" if job.failures_in_a_row == 1 else f"its last {job.failures_in_a_row:,} runs"
        yield "job_failing", f"has failed {streak} ({_short(totals.get('last_error'))}): see `tocsin show {name}`"
    elif trouble & RETRYING:
        yield "job_retrying", f"has a run that failed an attempt and is tried again: see `tocsin runs {name}`"
    if trouble & KEEPS_SKIPPING and job.state == "active":
        skips = totals.get("skips_in_a_row", 0)
        what = f"has skipped its last {skips:,}" if skips >= SKIPS_TO_WARN else "keeps skipping"
        yield "job_skipping", f"{what} occurrences, as {_WHY_SKIPPED.get(totals.get('last_skip', ''), 'its runs show')}"


def _overrides(job: JobRow) -> Iterator[tuple[str, str]]:
    advice = f"`tocsin reset {quote(job.name)}` ends it"
    for each in overrides_of(job) if job.state != "retired" else ():
        keys = [key for key in each.changes if key != "args"] + [
            f"args.{name}" for name in each.changes.get("args", ())
        ]
        what = Terms(each.actor, None, each.until).after(f"has an override of {', '.join(keys)}")
        what += f" ({_short(each.reason)})" if each.reason else ""
        if each.problem is None:
            yield "job_overridden", f"{what}: {advice}"
        else:
            yield (
                "override_invalid",
                f"{what} that no longer fits, so it is left out ({_short(each.problem)}): {advice}",
            )


def incidents(facts: Facts) -> Iterator[Finding]:
    for run, count in facts.incidents:
        what = f"failed ({_short(run.reason)})" if run.state == FAILED else f"was {_WHY_DROPPED[run.reason or '']}"
        others = f", the latest of {count:,} in the last day" if count > 1 else ""
        text = f"{_named(run)} {what}{others}: {_remedy(run)}, and `tocsin dismiss {run.id}` ends this warning"
        yield Finding(text, "run_failed" if run.state == FAILED else "run_dropped", run.job or run.task)


def _remedy(run: RunRow) -> str:
    if run.missed > 1:
        return "`tocsin backfill` runs what it stands for"
    if run.args is not None or run.notes.get("gathers"):
        return f"`tocsin retry {run.id}` runs it"
    anew = "backfill it" if run.kind in ("scheduled", "backfill") else "start the work anew"
    return f"it has no arguments to be retried with, so {anew}"


def slow_runs(facts: Facts) -> Iterator[Finding]:
    for run, policy in facts.running:
        if policy.warn_after and is_slow(run, policy, facts.now):
            text = f"{_named(run)} has been going for over {format_duration(policy.warn_after)} on {run.host}"
            yield Finding(f"{text}: if it hangs, `tocsin cancel {run.id}` stops it", "run_slow", run.job or run.task)


def _named(run: RunRow) -> str:
    return f"run {run.id} of job {run.job!r}" if run.job else f"run {run.id} of the task {run.task!r}"


def _short(cause: object) -> str:
    text = str(cause or "no reason given")
    return text if len(text) <= MAX_CAUSE else f"{text[:MAX_CAUSE]}…"
