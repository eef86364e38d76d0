"""Durable alerts: a run of each `notify` task, stored in the transaction that gives cause for it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from urllib.parse import quote

from tocsin._util.digests import digest
from tocsin.model.alerting import ALERTS, is_chosen
from tocsin.model.definitions import TAKES_WHOLE
from tocsin.model.hosts import without_pid
from tocsin.model.records import Alert
from tocsin.model.rows import FAILED, HOUR, SUCCEEDED, TIMED, WITHDRAWN, JobRow, RunRow, dumps, loads, new_run
from tocsin.ops.pipes import first_argument
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork
from tocsin.rules.jobs import is_still_troubled
from tocsin.store import jobs, logs, named_locks, queue

FOLD_WINDOW = HOUR
UNDELIVERED = "undelivered:"
OUTPUT_IN_ALERT = 2000  # characters
LOG_PIECES = 50
# Each request needs its own answer from a person, and each of the others says what no later one will.
_NEVER_FOLDED = {"run.awaiting_input", "job.pending_approval", "run.output", "job.resolved", "job.retired"}
_NO_TROUBLE = {"run.awaiting_input", "job.pending_approval", "run.output", "job.resolved"}
_NEW_FIELDS = frozenset({"key", "host", "url", "output"})
# An alert is read far from the manual.
_PLAINER = {
    "missed": "",
    "expired": "",
    "interrupted": "interrupted, as its instance stopped or died",
    "crashed": "crashed, as one instance after another died while running it",
}


def raise_alerts(work: UnitOfWork, events: Sequence[PendingEvent]) -> None:
    folded: dict[str, tuple[str, list[Alert]]] = {}
    for event in events:
        for target, alert in _alerts(work, event):
            if alert.event == "job.resolved":
                send_recovery(work, target, alert, ALERTS.keys() - _NEVER_FOLDED)
            elif alert.event in _NEVER_FOLDED:
                send(work, target, alert, work.now)
            else:
                folded.setdefault(_mark(target, alert.task, alert.event), (target, []))[1].append(alert)
    for _, (target, alerts) in sorted(folded.items()):
        fold(work, target, replace(alerts[-1], count=sum(alert.count for alert in alerts)))


def _alerts(work: UnitOfWork, event: PendingEvent) -> list[tuple[str, Alert]]:
    run = event.run
    subject = run or work.jobs.get(event.job or "")
    if event.name not in ALERTS or subject is None or event.by_call:
        return []
    policy = work.policy(subject.task, subject.policy)
    targets, notify_on = policy.notify, policy.notify_on
    if work.task(subject.task) is None:
        targets = tuple(work.options.notify) if targets is None else targets
        notify_on = work.options.notify_on if notify_on is None else notify_on
    if not targets or not is_chosen(event.name, notify_on):
        return []
    if run and (run.notes.get("alert") or (event.name == "run.skipped" and run.reason not in ("missed", "expired"))):
        return []
    if event.name == "job.overdue" and jobs.is_held(work.db, event.job or ""):
        return []
    what = "expired before it could start" if run and event.text == "expired" else ALERTS[event.name]
    what = f"missed {run.missed:,} occurrences" if run and run.missed > 1 else what
    cause = _PLAINER.get(event.text, event.text)
    text = f"{event.job or subject.task} {what}" + (f": {cause}" if cause else "")
    alert = describe(work, event.name, subject, text)
    if run and policy.notify_output:
        output = None if event.name == "run.slow" else run.notes.get("output")  # that of an attempt that has ended
        alert = replace(alert, output=(output or logs.tail(work.db, run.id, LOG_PIECES))[-OUTPUT_IN_ALERT:] or None)
    return [(target, alert) for target in targets]


def describe(work: UnitOfWork, event: str, subject: JobRow | RunRow, text: str) -> Alert:
    if isinstance(subject, JobRow):
        url = link(work, f"/job?name={quote(subject.name, safe='')}")
        return Alert(event, subject.name, subject.task, None, text, 1, key=f"job:{subject.name}", url=url)
    run = subject
    key = f"job:{run.job}" if run.job else f"task:{run.task}"
    if event in ("run.awaiting_input", "run.output"):  # the job's next success does not answer these
        key = f"run:{run.id}"
    host, url = run.host and without_pid(run.host), link(work, f"/runs/{run.id}")
    return Alert(event, run.job, run.task, run.id, text, max(run.missed, 1), key=key, host=host, url=url)


def link(work: UnitOfWork, path: str) -> str | None:
    return work.options.web_url and work.options.web_url.rstrip("/") + path


def scheduler_targets(work: UnitOfWork, event: str) -> Sequence[str]:
    """Those who hear of an event that is about no one task or job."""
    return work.options.notify if is_chosen(event, work.options.notify_on) else ()


def _mark(target: str, task: str, event: str) -> str:
    return "alert:" + digest(dumps([target, task, event]), 16)


def fold(work: UnitOfWork, target: str, alert: Alert, *, at_once: bool = False) -> None:
    """The first alert goes at once. Those in the hour after it become one, which goes when that hour is over."""
    mark = _mark(target, alert.task, alert.event)
    named_locks.lock(work.db, mark)
    last = None if at_once else loads(named_locks.get(work.db, mark))
    due = work.now if last is None else last if last > work.now else max(work.now, last + FOLD_WINDOW)
    if due > work.now and (waiting := _waiting(work, mark, due)):
        run, earlier = waiting
        if earlier.job != alert.job or earlier.key not in (None, alert.key):  # no one job's recovery answers it
            alert = replace(alert, key=f"task:{alert.task}")
        run.args = _arguments(work, target, replace(alert, count=alert.count + earlier.count))
    elif due > work.now:
        due += FOLD_WINDOW * (due == last)  # the one that waited was cancelled
        send(work, target, alert, due).dedupe_key = f"{mark}:{due}"
    else:
        send(work, target, alert, due)
    if due != last:
        named_locks.put(work.db, mark, dumps(due))


def send_recovery(work: UnitOfWork, target: str, recovery: Alert, events: Iterable[str]) -> None:
    """It ends the folding of these events, and stands in for a folded alert with its key, which would come too late."""
    for mark in sorted(_mark(target, recovery.task, event) for event in events):
        if (last := loads(named_locks.get(work.db, mark))) is not None:
            named_locks.remove(work.db, mark)
            if (waiting := _waiting(work, mark, last)) and waiting[1].key == recovery.key:
                waiting[0].state, untold = WITHDRAWN, waiting[1]
                recovery = replace(recovery, text=f"{recovery.text}\nNot told before (x{untold.count}): {untold.text}")
    send(work, target, recovery, work.now)


def _waiting(work: UnitOfWork, mark: str, due: int) -> tuple[RunRow, Alert] | None:
    """The folded alert that is to go at that time, locked."""
    if found := queue.with_key(work.db, f"{mark}:{due}"):
        work.lock_runs([found])
        if (run := work.runs.get(found.id)) and run.state == TIMED and run.args:
            args = loads(run.args)
            fields = args if len(args) > 1 else next(iter(args.values()))  # a machine takes the fields themselves
            return run, Alert(**fields)
    return None


def send(work: UnitOfWork, target: str, alert: Alert, due: int) -> RunRow:
    policy = work.policy(target, None)
    run = new_run(target, "enqueued", _arguments(work, target, alert), policy.priority, policy.queue, due, work.now)
    run.note(alert=True)
    if alert.event not in _NO_TROUBLE and (job := work.jobs.get(alert.job or "")):
        expect_recovery(work, job)
    return work.add_run(run)


def _arguments(work: UnitOfWork, target: str, alert: Alert) -> str:
    """Release 1.0 fails on the newer fields, and so does a model of the user's that forbids what it does not list."""
    published = work.task(target)
    left_out = _refused(published.args_schema if published else "{}") if work.is_migration_finished else _NEW_FIELDS
    return first_argument(work, target, dumps({k: v for k, v in asdict(alert).items() if k not in left_out}))


@lru_cache(maxsize=256)
def _refused(args_schema: str) -> frozenset[str]:
    schema = model = loads(args_schema, {})
    if not schema.get(TAKES_WHOLE):
        first: dict[str, str] = next(iter(schema.get("properties", {}).values()), {})
        model = schema.get("$defs", {}).get(first.get("$ref", "").rpartition("/")[2], {})
    takes_any = model.get("additionalProperties", not schema.get(TAKES_WHOLE)) is not False
    return frozenset() if takes_any else _NEW_FIELDS.difference(model.get("properties", ()))


def expect_recovery(work: UnitOfWork, job: JobRow) -> None:
    """Someone was told of this locked job's trouble, so its next success is the event `job.resolved`."""
    if not job.notes.get("alerted"):
        job.note(alerted=True)
        _rewrite(work, job)


def recoveries(work: UnitOfWork, ended: Sequence[RunRow]) -> list[PendingEvent]:
    events = []
    for run in ended:
        job = work.jobs.get(run.job or "")
        if run.state != SUCCEEDED or job is None or '"alerted"' not in (job.notes_json or ""):
            continue
        if job.notes.get("alerted") and not is_still_troubled(job):
            job.note(alerted=None)
            _rewrite(work, job)
            events.append(PendingEvent("job.resolved", job.name, run))
    return events


def _rewrite(work: UnitOfWork, job: JobRow) -> None:
    """Alerts are raised after the commit has written the jobs."""
    if job.name not in work.removed_jobs:
        jobs.rewrite(work.db, [job])


def note_deliveries(work: UnitOfWork, ended: Sequence[RunRow]) -> None:
    """Keep, for `health`, the targets whose latest alert could not be delivered."""
    for run in ended:
        if run.kind == "enqueued" and run.notes_json is not None and run.notes.get("alert"):
            mark = UNDELIVERED + digest(run.task, 16)
            if run.state == FAILED:
                named_locks.put(
                    work.db, mark, dumps([run.id, f"an alert to {run.task} failed (run {run.id}): {run.reason}"])
                )
            elif run.state == SUCCEEDED:
                named_locks.remove(work.db, mark)
