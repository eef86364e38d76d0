"""Fresh attempts for a finished run, and for the runs that ended because of it."""

from collections.abc import Collection, Iterable
from functools import partial

from tocsin.errors import Conflict
from tocsin.model.rows import FAILED, FINISHED, GATHERING, SUCCEEDED, RunRow
from tocsin.ops import pipes, queries, rewinding
from tocsin.ops.commit import write_runs
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.rules.outcomes import revive
from tocsin.rules.overlap import block_until_review
from tocsin.store import groups, queue, runs
from tocsin.store.snapshots import as_committed


def retry(work: UnitOfWork, run_id: int, actor: str | None, from_step: str | int | None = None) -> RunRow:
    found = queries.run(work.db, run_id)
    skips = _skipped_because_of(work, found)
    work.lock_jobs(run.job for run in (found, *skips) if run.job)
    if found.gather is not None and found.parent is not None:
        groups.lock_source(work.db, found.parent)
    locked = {run.id: run for run in runs.finished(work.db, [run_id, *(run.id for run in skips)], lock=True)}
    run = locked.pop(run_id, None) or queries.moved_run(work.db, run_id)
    _check(work, run)
    if run.job in work.missing_jobs and queue.ids_of_jobs(work.db, [run.job]):  # release 1.0 would never release it
        require_finished(work, "retrying several runs of a removed job at once")
    if run.steps or from_step is not None:
        _rewind(work, run, from_step, actor)
    _revive(work, run, actor, None if from_step is None else f"from step {from_step}")
    for skip in _still_owed(work, locked.values()):
        skip.parent = None
        _revive(work, skip, actor)
    for gathering in runs.finished(work.db, [run.gather], lock=True) if run.gather else ():
        if gathering.state == FAILED and gathering.args is None and gathering.started_at is None:
            _revive(work, gathering, actor)
    if run.state == GATHERING and not groups.has_unfinished_members(work.db, run.parent or 0, run.id):
        pipes.collect(work, run)
        if run.state in FINISHED:
            advice = ": retry that run instead" if (run.reason or "").startswith("run ") else ""
            raise Conflict(f"run {run_id} cannot gather its results, since {run.reason}{advice}")
    write_runs(work)  # the review of a dependant reads from the store how the run that it needs stands
    return run


def retry_unrelated(work: UnitOfWork, ids: Collection[int]) -> int:
    """Runs with no job, group, key or steps, which is all that could tie one to another. Returns how many it took."""
    taken = [run for run in runs.finished(work.db, ids, lock=True) if run.state != SUCCEEDED and run.args is not None]
    for run in taken:
        _revive(work, run, None)
    return len(taken)


def _rewind(work: UnitOfWork, run: RunRow, from_step: str | int | None, actor: str | None) -> None:
    """The children that it gathers in vain are retried with it. Nothing is changed until all have been checked."""
    plans = [(run, rewinding.plan(work, run, from_step))]
    for _, rewind in plans:  # which grows
        ids = [child for step in rewind.gathers for child in step.child_ids]
        for child in (child for child in runs.finished(work.db, ids, lock=True) if child.state != SUCCEEDED):
            _check(work, child)
            plans.append((child, rewinding.plan(work, child, None)))
    for each, rewind in plans:
        rewinding.apply(work, each, rewind)
        if each is not run:
            _revive(work, each, actor)


def _skipped_because_of(work: UnitOfWork, run: RunRow) -> list[RunRow]:
    skips = as_committed(work.db, lambda db: runs.skipped_for(db, run.id)) if run.job else []
    return [*skips, *(further for skip in skips for further in _skipped_because_of(work, skip))]


def _still_owed(work: UnitOfWork, skips: Iterable[RunRow]) -> Iterable[RunRow]:
    """One for each occurrence that has no other run: a backfill may have met the same need, or made up for the skip."""
    owed: dict[tuple[str, int], RunRow] = {}
    for skip in skips:
        job, at = skip.job or "", skip.scheduled_for
        covered = partial(runs.covered, job=job, start=at, end=at)
        if skip.reason == "dependency" and skip.args is not None and not as_committed(work.db, covered):
            owed.setdefault((job, at), skip)
    return owed.values()


def _check(work: UnitOfWork, run: RunRow) -> None:
    if run.state not in FINISHED or run.state == SUCCEEDED:
        state = "has succeeded" if run.state == SUCCEEDED else "has not finished"
        raise Conflict(f"run {run.id} {state}: only a failed, cancelled or skipped run can be retried")
    if run.missed > 1:
        raise Conflict(f"run {run.id} stands for {run.missed:,} occurrences: use backfill to run them")
    if run.args is None and not _is_gathering(run):
        erased = work.policy(run.task, run.policy).keep_args != "always"
        cause = "its arguments were erased (keep_args)" if erased else f"it never had arguments ({run.reason})"
        raise Conflict(f"run {run.id} cannot be retried: {cause}")
    if run.only_host and (run.job not in work.jobs or work.jobs[run.job].state == "retired"):
        raise Conflict(
            f"run {run.id} cannot be retried: only the host {run.only_host!r} may run it, whose job is retired"
        )
    if run.dedupe_key is not None and (holder := queue.with_key(work.db, run.dedupe_key)):
        raise Conflict(f"run {run.id} cannot be retried: run {holder.id} now holds its key {run.dedupe_key!r}")


def _is_gathering(run: RunRow) -> bool:
    return run.args is None and bool(run.notes.get("gathers"))


def _revive(work: UnitOfWork, run: RunRow, actor: str | None, detail: str | None = None) -> None:
    revive(run, work.now)
    block_until_review(run)
    if _is_gathering(run):
        run.state = GATHERING
    if run.job is not None and work.policy(run.task, run.policy).limited:
        run.bucket = ""
    work.track([run], finished=True)
    work.add_audit(actor, "retry", run, detail)
