"""From stored rows to the records that calls return."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import cast

from tocsin._util.digests import digest
from tocsin._util.times import from_micros
from tocsin.errors import TocsinError
from tocsin.model.definitions import stored_schedule
from tocsin.model.overrides import override_records
from tocsin.model.pauses import paused_until
from tocsin.model.records import AuditEntry, Instance, Job, JobState, Progress, Run, Stats
from tocsin.model.rows import (
    AWAITING,
    FOLLOWING,
    PENDING,
    RUNNING,
    AuditRow,
    InstanceRow,
    JobRow,
    RunRow,
    dumps,
    loads,
)
from tocsin.model.starts import starts_of

CANCELLING = "cancelling"  # the reason of a run that was cancelled, and is running until its handler has stopped


def _instant(micros: int | None) -> datetime | None:
    return None if micros is None else from_micros(micros)


def question_of(row: RunRow) -> str:
    """Differs each time that the run asks. It rests on nothing but what release 1.0 stores too."""
    asked = [row.id, row.started_at, row.notes.get("calls"), len(row.notes.get("starts") or ())]
    return digest(dumps(asked), 5)


def run_record(row: RunRow) -> Run:
    notes = row.notes
    record = object.__new__(Run)
    # A frozen dataclass's own __init__ takes longer than storing the run does.
    vars(record).update(
        id=row.id,
        kind=row.kind,
        job=row.job,
        task=row.task,
        args=loads(row.args),
        state="pending" if row.state in PENDING else row.state,
        reason=_reason(row),
        scheduled_for=from_micros(row.scheduled_for),
        due_at=from_micros(row.due_at),
        started_at=_instant(row.started_at),
        finished_at=_instant(row.finished_at),
        attempt=row.attempt,
        errors=notes.get("errors") or [],
        result=loads(row.result),
        checkpoint=loads(row.checkpoint),
        missed=row.missed,
        parent=row.parent,
        host=row.host,
        output=notes.get("output"),
        exit_code=notes.get("exit_code"),
        key=row.dedupe_key or notes.get("key"),
        fields=notes.get("fields"),
        queue=row.queue,
        tags=notes.get("tags") or [],
        progress=Progress(**progress) if (progress := notes.get("progress")) else None,
        enqueued_at=from_micros(row.listed_at),
        question=question_of(row) if row.state == AWAITING else None,
        starts=[] if row.host is None else starts_of(row),
    )
    return record


def _reason(row: RunRow) -> str | None:
    if row.state == RUNNING:
        return CANCELLING if row.cancelling else None
    return f"follows run {row.notes.get('follows')}, which holds its key" if row.state == FOLLOWING else row.reason


def batch_records(rows: Sequence[RunRow]) -> list[Run]:
    """Of runs that one call has just enqueued, which differ only in their ids and arguments."""
    records = [run_record(row) for row in rows[:1]]
    for row in rows[1:]:
        own = {"id": row.id, "args": loads(row.args), "errors": [], "starts": [], "tags": [*records[0].tags]}
        records.append(record := object.__new__(Run))
        object.__setattr__(record, "__dict__", vars(records[0]) | own)
    return records


def job_record(row: JobRow) -> Job:
    try:
        schedule = stored_schedule(row.schedule)
    except TocsinError:
        schedule = None
    facts, policy = loads(row.facts, {}), loads(row.policy, {})
    return Job(
        name=row.name,
        task=row.task,
        args=loads(row.args),
        schedule=schedule,
        tz=row.tz,
        policy=policy,
        state=cast(JobState, row.state),
        reason=row.reason,
        next_run_at=_instant(row.next_run_at),
        group=row.group_name,
        metadata=facts.get("metadata", {}),
        principal=row.principal,
        context=facts.get("context"),
        program=row.program,
        expires_at=_instant(row.expires_at),
        paused_until=_instant(paused_until(row)),
        overrides=override_records(row),
        description=policy.get("description"),
    )


def stats_record(job: JobRow, last_run: RunRow | None) -> Stats:
    totals = job.totals
    runs = totals.get("runs", 0)
    return Stats(
        runs=runs,
        failures=totals.get("failures", 0),
        skips=totals.get("skips", 0),
        last_run=run_record(last_run) if last_run else None,
        last_error=totals.get("last_error"),
        last_duration=timedelta(microseconds=totals.get("last_duration", 0)) if runs else None,
        mean_duration=timedelta(microseconds=totals.get("total_duration", 0) / runs) if runs else None,
        max_duration=timedelta(microseconds=totals.get("max_duration", 0)) if runs else None,
    )


def audit_record(row: AuditRow) -> AuditEntry:
    return AuditEntry(row.id, from_micros(row.at), row.actor, row.action, row.job, row.run_id, row.detail)


def instance_record(row: InstanceRow, now: int) -> Instance:
    started_at, heartbeat_at = from_micros(row.started_at), from_micros(row.heartbeat_at)
    live = row.is_live(now)
    return Instance(
        row.program,
        row.host,
        bool(row.plans),
        bool(row.works),
        row.slots,
        started_at,
        heartbeat_at,
        live,
        loads(row.queues),
    )
