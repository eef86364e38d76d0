"""Storing the runs that callers enqueue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tocsin._util.schemas import mismatch
from tocsin.errors import BadArguments, Conflict
from tocsin.model.enqueue_options import Placement
from tocsin.model.policy import Policy, load_policy
from tocsin.model.rows import DEFAULT_QUEUE, FOLLOWING, READY, TIMED, RunRow, loads, new_run
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.rules.limits import bucket_of
from tocsin.store import queue, tags


def check_published(work: UnitOfWork, task: str, args: Sequence[str]) -> None:
    """Hold arguments against the schema that another program published for its task, if one has."""
    if published := work.task(task):
        schema, secret = loads(published.args_schema, {}), work.policy(task, None).keep_args == "never"
        for text in args:
            if problem := mismatch(loads(text), schema, hide_values=secret):
                raise BadArguments(f"bad arguments for {task!r}: {problem}")


def enqueue(
    work: UnitOfWork,
    task: str,
    args: Sequence[str],
    placement: Placement,
    known: tuple[Policy, str] | None,
    notes: str | None,
) -> list[RunRow]:
    """`known` is the task's policy and schema, if this program registers it. Otherwise the store's are used."""
    if known is None:
        check_published(work, task, args)
        known = work.policy(task, None), published.args_schema if (published := work.task(task)) else "{}"
    added = _new_runs(work, task, args, placement, *known, notes)
    if placement.key is not None and (holder := queue.with_key(work.db, placement.key)):
        return [_debounce(work, holder, added[0], placement) if placement.debounces else holder]
    _store(work, added, placement)
    return added


def enqueue_audited(work: UnitOfWork, actor: str, task: str, **rest: Any) -> list[RunRow]:
    """For a person's call. A program's calls are its ordinary work, and would drown the trail."""
    stored = enqueue(work, task, **rest)
    if stored:
        work.add_audit(actor, "enqueue", stored[0], f"{task}, {len(stored):,} runs" if stored[1:] else task)
    return stored


def _new_runs(
    work: UnitOfWork,
    task: str,
    args: Sequence[str],
    placement: Placement,
    policy: Policy,
    schema: str,
    notes: str | None,
) -> list[RunRow]:
    now, name = work.now, placement.queue or policy.queue
    priority = policy.priority if placement.priority is None else placement.priority
    delay = placement.delay if placement.max_wait is None else min(placement.delay, placement.max_wait)
    due = now + delay if placement.at is None else placement.at
    expires_at = placement.expires_at if placement.expires_in is None else now + placement.expires_in
    uses = {"a queue": name != DEFAULT_QUEUE, "expires": expires_at is not None, "debounce": placement.debounces}
    uses["app.propagate"] = notes is not None and "variables" in notes and "variables" in loads(notes)
    uses["an argument for a *parameter"] = any(map(_has_star, args))
    require_finished(work, next(filter(uses.get, uses), load_policy("{}", placement.policy).beyond_release_1_0))
    # With its bucket known from the start, a flood can be throttled without being read.
    has_bucket = policy.limited and work.is_migration_finished
    added = [new_run(task, "enqueued", text, priority, name, due, now) for text in args]
    for run in added:
        run.dedupe_key, run.notes_json, run.policy, run.expires_at = placement.key, notes, placement.policy, expires_at
        if placement.debounces:
            run.note(debounced=True)
        if has_bucket:
            run.bucket = bucket_of(run, policy, schema)
    return added


def _has_star(args: str) -> bool:
    return '"*' in args and any(name.startswith("*") for name in loads(args, {}))


def _store(work: UnitOfWork, runs: Sequence[RunRow], placement: Placement) -> None:
    queue.add(work.db, runs)
    if placement.tags:
        tags.add(work.db, runs, placement.tags)
    work.topics.add("work")


def _debounce(work: UnitOfWork, found: RunRow, newest: RunRow, placement: Placement) -> RunRow:
    """Put off the run that holds the key, or if that has started, the one that is to follow it."""
    holder = _lock_holder(work, found)
    if holder is None:
        _store(work, [newest], placement)
        return newest
    if holder.task != newest.task:
        raise Conflict(f"the key {placement.key!r} is held by run {holder.id} of another task, {holder.task!r}")
    followers = work.track(queue.lock(work.db, [holder.follower] if holder.follower else []))
    if followers or holder.started_at is not None:
        newest.state, newest.dedupe_key = FOLLOWING, None
        newest.note(key=placement.key, follows=holder.id)
        if not followers:
            _store(work, [newest], placement)
            holder.follower = newest.id
            return newest
    waiting = followers[0] if followers else holder
    due = newest.due_at if placement.max_wait is None else min(newest.due_at, waiting.listed_at + placement.max_wait)
    state = FOLLOWING if followers else READY if due <= work.now else TIMED
    run = replace(
        newest, id=waiting.id, listed_at=waiting.listed_at, state=state, due_at=due, queue_at=due, scheduled_for=due
    )
    work.runs[run.id] = run
    if placement.tags or waiting.notes.get("tags"):
        tags.remove(work.db, [run.id])
        tags.add(work.db, [run], placement.tags)
    return run


def _lock_holder(work: UnitOfWork, found: RunRow | None) -> RunRow | None:
    """It may end before it is locked, and its follower take the key."""
    while found is not None:
        if locked := work.track(queue.lock(work.db, [found.id])):
            return locked[0]
        work.db.retried = True
        found = queue.with_key(work.db, found.dedupe_key or "")
    return None
