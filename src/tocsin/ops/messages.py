"""Sending and receiving messages.

A sender only inserts, so its own transaction locks nothing and may have any snapshot. Then each side looks for the
other after its own write is committed, so at least one of them finds it: a planner looks for the receiver of each new
message, and a run looks for messages again as it is suspended. The run's lock decides between the two.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

from tocsin.model.rows import FAILED, RECEIVING, RUNNING, SUCCEEDED, RunRow
from tocsin.model.steps import WAITS, MessageRow, StepRow
from tocsin.ops.steps import as_stored
from tocsin.ops.transactions import TransactionRunner
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.rules.waits import wake
from tocsin.store import messages, queue, steps
from tocsin.store.session import Session

BATCH = 200
SPARE_RECEIVERS = 20  # some of those that are found may be running, or have timed out


def send(work: UnitOfWork, topic: str, value: str, key: str | None, actor: str | None) -> bool:
    require_finished(work, "sending a message")
    if key is not None and messages.has_key(work.db, topic, key):
        return False
    messages.add(work.db, MessageRow(topic, value, key, work.now))
    work.topics.add("plan")
    if actor is not None:
        work.add_audit(actor, "send", None, topic)
    return True


def receive(db: Session, run: RunRow, wanted: StepRow, now: int) -> StepRow:
    """For a running run: take a message, time out, or store that it waits."""
    stored = as_stored(db, run, wanted.position)
    step = replace(stored or wanted)
    if step.state == WAITS and not _take(db, step, now) and step.wake_at is not None and step.wake_at <= now:
        step.end(FAILED, now)
        step.reason, step.last_begun = f"no message came on {step.topic!r} in time", wanted.last_begun
    if step != stored:
        steps.put(db, [step])
    return step


def _take(db: Session, step: StepRow, now: int) -> bool:
    step.result = messages.take(db, step.topic or "", step.wake_at, step.run_id)
    if step.result is not None:
        step.end(SUCCEEDED, now)
    return step.result is not None


def deliver_new(transactions: TransactionRunner) -> int:
    """Look for the receivers of all new messages. Returns how many were dealt with; the rest met a lock."""
    count, after = 0, 0
    while new := transactions.store.read(partial(messages.new, after=after, limit=BATCH)):
        count += transactions.run(partial(_deliver, new=new))
        if count or len(new) < BATCH:
            break
        after = new[-1][0]
    return count


def _deliver(work: UnitOfWork, new: list[tuple[int, str]]) -> int:
    db, counts = work.db, Counter(topic for _, topic in new)
    topics, spare, unsettled = sorted(steps.awaited_topics(db, [*counts])), SPARE_RECEIVERS, set[str]()
    while topics:
        found = {topic: steps.receivers(db, topic, counts[topic] + spare) for topic in topics}
        busy = _lock_free(work, queue.get(db, {step.run_id for each in found.values() for step in each}))
        left = [topic for topic in topics if _hand_out(work, topic, found[topic])]
        unsettled |= {topic for topic in left if not busy.isdisjoint(step.run_id for step in found[topic])}
        topics = [topic for topic in left if len(found[topic]) == counts[topic] + spare]
        spare *= 10
    seen = [message_id for message_id, topic in new if topic not in unsettled]
    messages.mark_seen(db, seen)
    return len(seen)


def _hand_out(work: UnitOfWork, topic: str, receivers: list[StepRow]) -> bool:
    """To those that are locked and suspended. Says whether a message is left."""
    for found in receivers:
        run = work.runs.get(found.run_id)
        if run is None or run.state == RUNNING or found.position not in (run.notes.get("waits") or ()):
            continue
        step = steps.get(work.db, run.id, found.position)  # it was found before its run was locked
        if step is not None and step.state == WAITS and step.topic == topic and _take(work.db, step, work.now):
            steps.rewrite(work.db, [step])
            wake(run, work.due_by)
            if not messages.has_free(work.db, topic, None):
                return False
    return messages.has_free(work.db, topic, None)


def wake_timed_out(work: UnitOfWork) -> int:
    """The run itself decides that it has timed out, since a message that was sent in time may still be new."""
    late = steps.runs_timed_out(work.db, work.due_by, BATCH)
    busy = _lock_free(work, late)
    locked = [work.runs[run.id] for run in late if run.id not in busy]
    woken = [run for run in locked if run.state == RECEIVING and run.queue_at <= work.due_by]
    for run in woken:
        wake(run, run.queue_at)
    return len(woken)


def _lock_free(work: UnitOfWork, runs: list[RunRow]) -> set[int]:
    """Lock these runs with their jobs, and return the ids of those that another transaction holds or has ended."""
    busy_jobs = work.lock_free_jobs(run.job for run in runs if run.job)
    ids = {run.id for run in runs if run.job not in busy_jobs}
    work.track(queue.lock(work.db, ids - work.runs.keys(), skip_locked=True))
    return {run.id for run in runs} - work.runs.keys()
