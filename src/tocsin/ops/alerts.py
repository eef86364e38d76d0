"""Durable alerts: a run of each `notify` task, stored in the transaction that gives cause for it."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from hashlib import blake2b

from tocsin.model.records import Alert
from tocsin.model.rows import FAILED, MINUTE, SUCCEEDED, TIMED, RunRow, dumps, loads, new_run
from tocsin.ops.pipes import first_argument
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork
from tocsin.store import named_locks, queue

FOLD_WINDOW = 60 * MINUTE
UNDELIVERED = "undelivered:"
_TROUBLE = {
    "run.failed": "failed",
    "run.skipped": "missed an occurrence",
    "job.paused": "was paused",
    "job.expired": "expired",
    "job.overdue": "is overdue",
}
# Each of these needs its own answer from a person, so they are never folded.
_REQUESTS = {"run.awaiting_input": "waits for input", "job.pending_approval": "waits for approval"}
# An alert is read far from the manual.
_PLAINER = {
    "missed": "",
    "interrupted": "interrupted, as its instance stopped or died",
    "crashed": "crashed, as one instance after another died while running it",
}


def raise_alerts(work: UnitOfWork, news: Sequence[PendingEvent]) -> None:
    folded: dict[str, tuple[str, list[Alert]]] = {}
    for item in news:
        for target, alert in _alerts(work, item):
            if alert.event in _REQUESTS:
                _send(work, target, alert, work.now)
            else:
                name = blake2b(dumps([target, alert.task, alert.event]).encode(), digest_size=16).hexdigest()
                folded.setdefault(f"alert:{name}", (target, []))[1].append(alert)
    for mark, (target, alerts) in sorted(folded.items()):
        _fold(work, mark, target, replace(alerts[-1], count=sum(alert.count for alert in alerts)))


def _alerts(work: UnitOfWork, news: PendingEvent) -> list[tuple[str, Alert]]:
    what, run = _TROUBLE.get(news.name) or _REQUESTS.get(news.name), news.run
    subject = run or work.jobs.get(news.job or "")
    if what is None or subject is None or news.by_call:
        return []
    targets = work.policy(subject.task, subject.policy).notify
    if targets is None and work.task(subject.task) is None:
        targets = tuple(work.options.notify)
    if not targets or (run and (run.notes.get("alert") or (news.name == "run.skipped" and run.reason != "missed"))):
        return []
    cause = _PLAINER.get(news.text, news.text)
    text = f"{news.job or subject.task} {what}" + (f": {cause}" if cause else "")
    alert = Alert(news.name, news.job, subject.task, run.id if run else None, text, max(run.missed, 1) if run else 1)
    return [(target, alert) for target in targets]


def _fold(work: UnitOfWork, mark: str, target: str, alert: Alert) -> None:
    """The first alert goes at once. Those in the hour after it become one, which goes when that hour is over."""
    named_locks.lock(work.db, mark)
    last = loads(named_locks.get(work.db, mark))
    if last is not None and last > work.now and (waiting := queue.with_key(work.db, f"{mark}:{last}")):
        work.lock_runs([waiting])
        if (run := work.runs.get(waiting.id)) and run.state == TIMED and run.args:
            args = loads(run.args)
            earlier = args if len(args) > 1 else next(iter(args.values()))  # a machine takes the fields themselves
            run.args = _arguments(work, target, replace(alert, count=alert.count + earlier["count"]))
            return
    due = work.now if last is None else max(work.now, last + FOLD_WINDOW)
    _send(work, target, alert, due).dedupe_key = f"{mark}:{due}"
    named_locks.put(work.db, mark, dumps(due))


def _send(work: UnitOfWork, target: str, alert: Alert, due: int) -> RunRow:
    policy = work.policy(target, None)
    run = new_run(target, "enqueued", _arguments(work, target, alert), policy.priority, policy.queue, due, work.now)
    run.note(alert=True)
    return work.add_run(run)


def _arguments(work: UnitOfWork, target: str, alert: Alert) -> str:
    return first_argument(work, target, dumps(asdict(alert)))


def note_deliveries(work: UnitOfWork, ended: Sequence[RunRow]) -> None:
    """Keep, for `health`, the targets whose latest alert could not be delivered."""
    for run in ended:
        if run.kind == "enqueued" and run.notes_json is not None and run.notes.get("alert"):
            mark = UNDELIVERED + blake2b(run.task.encode(), digest_size=16).hexdigest()
            if run.state == FAILED:
                named_locks.put(
                    work.db, mark, dumps([run.id, f"an alert to {run.task} failed (run {run.id}): {run.reason}"])
                )
            elif run.state == SUCCEEDED:
                named_locks.remove(work.db, mark)
