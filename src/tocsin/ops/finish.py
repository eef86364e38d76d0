"""Recording how attempts ended. Every write here is fenced by the claim's token (G5)."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tocsin._util.digests import digest
from tocsin.model.policy import Policy
from tocsin.model.rows import AWAITING, CANCELLED, FAILED, SUCCEEDED, RunRow
from tocsin.ops import declarations, output_alerts, pipes, steps
from tocsin.ops import jobs as job_ops
from tocsin.ops.queries import many_runs
from tocsin.ops.transactions import TransactionRunner
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork
from tocsin.ops.upgrading import refusal
from tocsin.rules import jobs as job_rules
from tocsin.rules import outcomes
from tocsin.rules.outcomes import Outcome
from tocsin.store import queue
from tocsin.store.claiming.base import Success
from tocsin.store.session import Session

PLAIN_RESULT_SIZE = 4096


class Completion(NamedTuple):
    run: RunRow  # as it was claimed
    policy: Policy
    outcome: Outcome
    ended: float  # by `time.monotonic()`
    output: tuple[str, int | None] | None = None  # with the exit code


class Recorded(NamedTuple):
    rejected: list[Completion]  # their claims were lost
    postponed: list[Completion]  # another transaction holds their run or its job
    cancelled: Collection[int] = ()  # the ids of the runs that ended so, whatever their outcome


def is_plain_success(completion: Completion, may_defer_review: bool) -> bool:
    """Whether it is a success from which nothing follows but, for a job's run, a review that can come later."""
    run, outcome = completion.run, completion.outcome
    return (
        outcome.kind == "succeeded"
        and (run.job is None or may_defer_review)
        and run.gather is None
        and run.bucket is None
        and not outcome.pipes
        and completion.output is None
        and completion.policy.keep_args == "always"
        and len(outcome.value or "") < PLAIN_RESULT_SIZE
        and (run.notes_json is None or '"alert"' not in run.notes_json)
    )


def record(transactions: TransactionRunner, completions: Sequence[Completion], *, announce: bool) -> Recorded:
    """With `announce`, plain successes are published too; that costs time, so it is done only for someone."""
    # Release 1.0 would count a success that waits for its review again and again.
    may_defer_review = transactions.options.is_migration_finished
    of_tasks, of_jobs, others = list[Completion](), list[Completion](), list[Completion]()
    for each in completions:
        (others if not is_plain_success(each, may_defer_review) else of_jobs if each.run.job else of_tasks).append(each)
    news: list[PendingEvent] | None = [] if announce else None
    now = 0
    for plain in filter(None, (of_tasks, of_jobs)):
        now, left = _record_plain_successes(transactions, plain, news)
        others += left
    recorded = transactions.run(lambda work: _record(work, others)) if others else Recorded([], [])
    if news:  # only now, since after an error the whole batch is recorded again
        transactions.publish(news, now)
    return recorded


def _record_plain_successes(
    transactions: TransactionRunner, completions: list[Completion], news: list[PendingEvent] | None
) -> tuple[int, list[Completion]]:
    """Returns the time, and those left out, as their run is locked, cancelled, followed or no longer ours."""

    def write(db: Session) -> tuple[int, list[Success], int]:
        now, since = db.now(), db.clock.since
        batch = [
            Success(run.id, run.token, now - since(ended), outcome.value) for run, _, outcome, ended, _ in completions
        ]
        return now, batch, queue.succeed(db, batch, archive=completions[0].run.job is None)

    now, batch, taken = transactions.store.write(write, atomic=transactions.store.dialect.claiming.needs_transaction)
    left = [] if taken == len(completions) else transactions.store.read(lambda db: _not_taken(db, completions))
    if news is not None:
        refused = {completion.run.id for completion in left}
        for (claimed, *_), success in zip(completions, batch, strict=True):
            if claimed.id not in refused:
                run = replace(claimed, result=success.result)  # the attempt's own row must keep its token
                run.end(SUCCEEDED, None, max(success.finished_at, run.started_at or 0))
                news.append(PendingEvent("run.succeeded", run.job, run))
    return now, left


def _not_taken(db: Session, completions: list[Completion]) -> list[Completion]:
    ours = {(run.id, run.state, run.attempt, run.host) for run in many_runs(db, [r.run.id for r in completions])}
    return [r for r in completions if (r.run.id, SUCCEEDED, r.run.attempt, r.run.host) not in ours]


def _record(work: UnitOfWork, completions: Sequence[Completion]) -> Recorded:
    busy = work.lock_free_jobs(each.run.job for each in completions if each.run.job)
    ids = {each.run.id for each in completions if each.run.job not in busy} - work.runs.keys()
    work.track(queue.lock(work.db, ids, skip_locked=True))  # a caller's transaction may hold a run for long too
    held, cancelled = queue.claims(work.db, [*ids - work.runs.keys()]), set[int]()
    recorded = Recorded([], [], cancelled)
    for completion in completions:
        run = work.runs.get(completion.run.id)
        if completion.run.job in busy or completion.run.id in held:
            recorded.postponed.append(completion)
        elif run is None or run.token != completion.run.token:
            recorded.rejected.append(completion)
        else:
            if completion.output is not None:
                run.note(output=completion.output[0], exit_code=completion.output[1])
                if completion.output[0] and completion.output[1] is not None:  # only a command has an exit code
                    output_alerts.raise_for(work, run, completion.policy, completion.output[0])
            ended = max(work.now - work.db.clock.since(completion.ended), run.started_at or 0)
            conclude(work, run, completion.outcome, completion.policy, min(ended, work.now))
            if run.state == CANCELLED:
                cancelled.add(run.id)
    return recorded


def conclude(work: UnitOfWork, run: RunRow, outcome: Outcome, policy: Policy, ended: int) -> None:
    if outcome.kind == "unfit" and not run.cancelling and _leave_to_another(work, run, outcome):
        return
    if outcome.on_timeout is not None and not work.is_migration_finished:
        outcome = Outcome("failed", reason=refusal("on_timeout"), error=refusal("on_timeout"))
    event = outcomes.apply(run, outcome, policy, ended)
    if outcome.kind == "waiting" and run.state != CANCELLED:
        steps.after_suspending(work, run, outcome.waits)
    if event or run.state == AWAITING:
        work.events.append(PendingEvent(event or "run.awaiting_input", run.job, run, run.reason or ""))
    if run.state == FAILED and policy.keep_args != "never":  # an error tracker would send its frames' variables
        work.exceptions[run.id] = outcome.exception
    if run.state == SUCCEEDED:
        pipes.start_successors(work, run, outcome.pipes)
    if outcome.kind == "refused":
        _follow_verdict(work, run, outcome)


def _leave_to_another(work: UnitOfWork, run: RunRow, outcome: Outcome) -> bool:
    """During a deploy, a worker with another version of the task may understand the arguments."""
    tried = {*(run.notes.get("unfit") or ()), digest(outcome.value)}
    for instance, manifest in reversed(declarations.live_manifests(work)):
        if instance.works and run.task in manifest.takes and digest(manifest.tasks[run.task][0]) not in tried:
            run.note(unfit=sorted(tried))
            outcomes.hand_over(run, instance.id)
            return True
    return False


def _follow_verdict(work: UnitOfWork, run: RunRow, outcome: Outcome) -> None:
    why = run.reason or ""
    work.add_audit("authorize_run", outcome.verdict or "skip", run, why)
    job = work.jobs.get(run.job or "")
    if job is not None and outcome.verdict == "pause" and job_rules.hold(job, job_rules.AUTOMATIC, why):
        work.events.append(PendingEvent("job.paused", job.name, text=why))
    if job is not None and outcome.verdict == "cancel":
        job_ops.close(work, job, why)


def save(db: Session, run: RunRow, checkpoint: str | None) -> None:
    if not queue.save_checkpoint(db, run, checkpoint):
        raise steps.lost_claim(run)


def current_claims(transactions: TransactionRunner, ids: Sequence[int]) -> dict[int, tuple[int | None, int]]:
    """For runs that are going: each one's token, and whether someone asked to cancel it."""
    return transactions.store.read(lambda db: queue.claims(db, ids))
