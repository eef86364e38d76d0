"""How an attempt ended, and what that means for its run."""

from dataclasses import dataclass
from datetime import timedelta
from random import Random
from typing import Any, Literal

from tocsin._util.sizes import one_line
from tocsin._util.times import micros
from tocsin.model import starts
from tocsin.model.definitions import Pipe
from tocsin.model.policy import Policy
from tocsin.model.retry import Retry
from tocsin.model.rows import AWAITING, CANCELLED, FAILED, READY, SKIPPED, SUCCEEDED, TIMED, RunRow
from tocsin.model.steps import StepRow
from tocsin.rules.crashes import Company, count_death
from tocsin.rules.waits import suspend

MAX_KEPT_ERRORS = 100
# In characters. Together they keep a run's row within what every database takes in one statement.
MAX_ERROR, MAX_ERRORS = 16_000, 400_000

Kind = Literal[
    "succeeded",
    "errored",  # may be retried
    "failed",
    "skipped",
    "continued",
    "awaiting",
    "waiting",  # in a step
    "interrupted",  # stopped by a shutdown or a lost lease
    "unstarted",  # claimed, but the handler was never called
    "unfit",  # this program's version of the task rejects the arguments
    "died",  # its instance's lease ran out
    "refused",  # by `authorize_run`
]


@dataclass(slots=True)
class Outcome:
    kind: Kind
    value: str | None = None  # JSON: the result, the checkpoint to go on from, or if unfit the arguments' schema
    reason: str | None = None
    error: str | None = None  # a traceback
    delay: timedelta | None = None  # before the next attempt, or until a wait for input times out
    fields: dict[str, Any] | None = None
    pipes: tuple[Pipe, ...] = ()
    verdict: Literal["skip", "pause", "cancel"] | None = None
    company: Company = "none"  # of a run that died
    error_types: frozenset[str] = frozenset()  # the names of the exception's classes, for `Retry(on=)`
    exception: BaseException | None = None  # for the log, should the run fail
    waits: tuple[StepRow, ...] = ()
    failed_step: int | None = None  # the position of the step that the exception came from
    on_timeout: str | None = None  # the checkpoint to go on from if the wait for input times out


def apply(run: RunRow, outcome: Outcome, policy: Policy, now: int) -> str | None:
    """Move a running run on. Returns the name of an event that its new state does not imply."""
    if outcome.error is not None:
        errors = [*(run.notes.get("errors") or ()), shortened(outcome.error)][-MAX_KEPT_ERRORS:]
        while sum(map(len, errors)) > MAX_ERRORS:
            del errors[0]
        run.note(errors=errors)
    _note_start(run, outcome, now)
    if outcome.kind in ("unstarted", "refused"):
        _refund(run)
    elif run.notes.get("retrying"):
        run.note(retrying=None)
    if run.steps:
        run.note(waits=None, failed_step=outcome.failed_step)
    if outcome.kind == "succeeded":
        run.result = outcome.value
    if run.cancelling:
        run.end(CANCELLED, None, now)
        return None
    match outcome.kind:
        case "succeeded":
            run.end(SUCCEEDED, None, now)
        case "errored":
            return _retry(run, outcome, policy.retry, now)
        case "failed" | "unfit":
            run.end(FAILED, outcome.reason, now)
        case "skipped" | "refused":
            run.end(CANCELLED if outcome.verdict == "cancel" else SKIPPED, outcome.reason, now)
        case "continued" | "awaiting":
            _go_on(run, outcome, policy, now)
        case "waiting":
            suspend(run, outcome.waits, now)
        case "interrupted" | "died" if not policy.recover:
            run.end(FAILED, "interrupted", now)
        case "died":
            if count_death(run, outcome.company):
                run.end(FAILED, "crashed", now)
                return None
            requeue(run)
            return "run.recovered"
        case "interrupted":
            run.attempt -= 1
            run.note(interrupted=True)
            requeue(run)
            if outcome.delay:
                run.wait_until(now + micros(outcome.delay), now)
        case "unstarted":
            requeue(run)
            if outcome.delay:
                run.state, run.queue_at = TIMED, now + micros(outcome.delay)
    return None


def _note_start(run: RunRow, outcome: Outcome, now: int) -> None:
    if outcome.kind in ("unstarted", "refused"):
        return
    if run.cancelling and outcome.kind != "died":
        starts.note_end(run, CANCELLED, None, now)
    elif outcome.kind != "succeeded":
        word = {"errored": FAILED, "unfit": FAILED, "awaiting": AWAITING}.get(outcome.kind, outcome.kind)
        starts.note_end(run, word, outcome.reason and one_line(outcome.reason), now)


def requeue(run: RunRow) -> None:
    """Back into the queue at its old place."""
    run.state, run.reason = READY, run.reason if run.notes.get("retrying") else None
    run.owner = run.token = None
    if run.job is not None or run.started_at is not None:  # only a run that never started can still expire
        run.expires_at = None


def hand_over(run: RunRow, instance: int) -> None:
    """Reserve the run for another instance, at no cost to its attempts."""
    _refund(run)
    requeue(run)
    run.owner = instance


def revive(run: RunRow, now: int) -> None:
    """Fresh attempts for a finished run, with its checkpoint and no deadline."""
    starts.note_end(run, run.state, run.reason, run.finished_at or now)  # if release 1.0 ended it
    run.wait_until(max(now, run.due_at) if run.started_at is None else now, now)
    run.started_at = run.finished_at = run.result = run.reason = run.keep_until = None
    run.attempt = run.missed = run.cancelling = 0
    run.note(revived=True, failures=None, retrying=None, interrupted=None, deaths=None)
    run.note(calls=None, unfit=None, fields=None, pinned=None, waits=None, failed_step=None)


def shortened(error: str) -> str:
    text, half = error.encode(errors="backslashreplace").decode(), MAX_ERROR // 2
    return text if len(text) <= MAX_ERROR + 10 else f"{text[:half]}\n[…]\n{text[-half:]}"


def backoff(retry: Retry, failures: int, run_id: int) -> timedelta:
    seconds = retry.delay.total_seconds() * float(retry.factor) ** min(failures - 1, 90)
    spread = Random(f"{run_id} {failures}").uniform(-retry.jitter, retry.jitter) if retry.jitter else 0
    return timedelta(seconds=min(seconds, retry.max_delay.total_seconds()) * (1 + spread))


def delay_before_retry(retry: Retry, failures: int, run_id: int, asked: timedelta | None) -> timedelta:
    return backoff(retry, failures, run_id) if asked is None else min(asked, retry.max_delay)


def _refund(run: RunRow) -> None:
    run.attempt -= 1
    run.claimed_at = None
    notes = run.notes
    if run.attempt == 0 and not run.has_progress and not (notes.get("calls") or notes.get("interrupted")):
        run.started_at = None


def _retry(run: RunRow, outcome: Outcome, retry: Retry, now: int) -> str | None:
    failures = (run.notes.get("failures") or 0) + 1
    if failures >= retry.attempts:
        run.end(FAILED, outcome.reason, now)
        return None
    delay = delay_before_retry(retry, failures, run.id, outcome.delay)
    run.note(failures=failures, retrying=True, deaths=None)
    run.wait_until(now + micros(delay), now)
    run.reason = one_line(outcome.reason)
    return "run.retrying"


def _go_on(run: RunRow, outcome: Outcome, policy: Policy, now: int) -> None:
    calls = (run.notes.get("calls") or 0) + 1
    run.checkpoint = outcome.value
    if policy.max_calls is not None and calls >= policy.max_calls:
        run.end(FAILED, f"still not finished after max_calls ({policy.max_calls}) calls", now)
        return
    run.note(calls=calls, failures=None, deaths=None, input=None, fields=outcome.fields)
    run.note(earlier_steps=run.steps, on_timeout=outcome.on_timeout)
    run.attempt, run.reason = 0, None
    later = None if outcome.delay is None else now + micros(outcome.delay)
    if outcome.kind == "continued":
        run.wait_until(later or now, now)
    else:
        run.state, run.expires_at, run.owner, run.token = AWAITING, later, None, None
