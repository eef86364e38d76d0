"""The frozen records that calls return."""

from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Annotated, Any, Generic, Literal, get_args

from pydantic_core import core_schema, to_jsonable_python
from typing_extensions import TypeVar

from tocsin.model.findings import Finding
from tocsin.model.overrides import Override
from tocsin.model.rows import (
    DEFAULT_QUEUE,
)
from tocsin.model.starts import Start
from tocsin.schedules import Schedule, from_spec, to_spec

RunState = Literal["pending", "running", "awaiting_input", "succeeded", "failed", "skipped", "cancelled"]
STOPPED_BY_TIMEOUT = "Stopped by its timeout"  # how the last line of such an attempt's error begins
JobState = Literal["active", "paused", "disabled", "pending_approval", "done", "retired"]
JobTrouble = Literal["failing", "overdue"]  # listings take these as they take a state
RUN_STATES, JOB_STATES, JOB_TROUBLES = get_args(RunState), get_args(JobState), get_args(JobTrouble)
Result = TypeVar("Result", default=Any, covariant=True)


@dataclass(frozen=True)
class Progress:
    """What a run's handler last told `current().progress`."""

    done: int | float
    total: int | float | None = None
    note: str | None = None

    def __str__(self) -> str:
        count = f"{round(self.done, 2):,}" + ("" if self.total is None else f" of {round(self.total, 2):,}")
        return f"{count}: {self.note}" if self.note else count


@dataclass(frozen=True)
class Run(Generic[Result]):
    """One stored call of a task, as it was when it was read. Instants are in UTC.

    Attributes:
        kind: `scheduled`, `manual`, `startup`, `backfill`, `enqueued` or `piped`.
        args: None once `keep_args` has erased them.
        reason: Why it failed, was skipped or waits to retry: the handler's last error, or a word such as `timeout`,
            `crashed`, `interrupted`, `missed`, `overlap`, `blackout`, `dependency`, `expired` or `input_timeout`.
        scheduled_for: The occurrence, or the time that was asked for.
        enqueued_at: When it was stored. For a scheduled or backfill run, its occurrence.
        due_at: When it may start, after jitter or the wait before a retry.
        started_at: Its first start.
        attempt: The number of its latest attempt.
        errors: The tracebacks of the last 100 attempts that failed.
        result: What the handler returned, as JSON. None until it has succeeded.
        checkpoint: What the handler last saved.
        missed: How many occurrences a skipped record stands for.
        parent: The id of the run that it came from, as through a pipe.
        host: The host name and process id of its latest attempt.
        output: The end of what a command printed, or the start of a URL's reply.
        exit_code: That of a command.
        starts: Its last 100 starts.
        fields: The JSON Schema of the input that it awaits.
        question: A name for that wait, to pass to `provide`.
    """

    id: int
    kind: str
    job: str | None
    task: str
    args: dict[str, Any] | None = field(repr=False)
    state: RunState
    reason: str | None
    scheduled_for: datetime
    due_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    attempt: int
    errors: list[str] = field(repr=False)
    result: Result
    checkpoint: Any
    missed: int
    parent: int | None
    host: str | None
    output: str | None = field(repr=False)
    exit_code: int | None
    key: str | None
    fields: dict[str, Any] | None = field(repr=False)
    queue: str = DEFAULT_QUEUE
    tags: list[str] = field(default_factory=list)
    progress: Progress | None = None
    starts: list[Start] = field(default_factory=list, repr=False)
    enqueued_at: datetime | None = None
    question: str | None = None


class _AsSpec:
    """Has pydantic, and so FastAPI, write a schedule as the web API does. By itself it would keep only the zone."""

    @staticmethod
    def __get_pydantic_core_schema__(_source: object, _handler: object) -> core_schema.CoreSchema:
        spec = core_schema.dict_schema(core_schema.str_schema())
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, Schedule) else from_spec(value),
            json_schema_input_schema=spec,
            serialization=core_schema.plain_serializer_function_ser_schema(to_spec, return_schema=spec),
        )


@dataclass(frozen=True)
class Job:
    """A task with arguments and a schedule, as it was when it was read.

    Attributes:
        schedule: None if the stored one cannot be read. FastAPI writes it as the web API does: `{"cron": "0 9 * * *"}`.
        policy: The options that were set.
        reason: Why it is paused, disabled or done.
        next_run_at: When its next run is due.
        program: The program that declares it. None for an added job.
        paused_until: When a timed pause ends.
        overrides: The changes that `update_job` has laid over its declaration.
        principal: For a guarded job, whose it is.
        context: For a guarded job, the context of the caller that made it.
        expires_at: For a guarded job, the end of its `ttl`.
        created: Only in the answer to a caller's request: whether `create_job` made the job.
        warnings: Only in such an answer: what may not be as the caller meant.
    """

    name: str
    task: str
    args: dict[str, Any] | None
    schedule: Annotated[Schedule, _AsSpec] | None
    tz: str
    policy: dict[str, Any]
    state: JobState
    reason: str | None
    next_run_at: datetime | None
    group: str | None
    metadata: Any
    principal: str | None
    context: Any
    program: str | None
    expires_at: datetime | None
    paused_until: datetime | None = None
    overrides: list[Override] = field(default_factory=list, repr=False)
    description: str | None = None
    created: bool | None = field(default=None, repr=False, compare=False)
    warnings: list[str] = field(default_factory=list, repr=False, compare=False)


@dataclass(frozen=True)
class Stats:
    """A job's totals. A duration counts from a run's first start to its end.

    Attributes:
        runs: How many started and ended.
        failures: How many failed for good.
        skips: How many occurrences were skipped.
    """

    runs: int
    failures: int
    skips: int
    last_run: Run | None
    last_error: str | None
    last_duration: timedelta | None
    mean_duration: timedelta | None
    max_duration: timedelta | None


@dataclass(frozen=True)
class TaskInfo:
    """A task as a program published it: the JSON Schema of its arguments, and its options as `policy`."""

    name: str
    schema: dict[str, Any]
    policy: dict[str, Any]


@dataclass(frozen=True)
class AuditEntry:
    """One change to a job or a run. `actor` made it, and `action` is a word such as `add` or `pause`."""

    id: int
    at: datetime
    actor: str | None
    action: str
    job: str | None
    run_id: int | None
    detail: str | None


@dataclass(frozen=True)
class Instance:
    """A started scheduler, as the store knows it.

    Attributes:
        name: The name of its program.
        heartbeat_at: When it last renewed its lease.
        live: Whether that lease still holds.
        queues: Those that it serves, each with the most slots that it may take. None if it serves all.
    """

    name: str
    host: str
    plan: bool
    work: bool
    slots: int
    started_at: datetime
    heartbeat_at: datetime
    live: bool
    queues: dict[str, int | None] | None = None


@dataclass(frozen=True)
class Health:
    """A judgement of the store at one moment. It is true when there is no problem.

    Attributes:
        problems: Work that is owed and is not being done. Each is a sentence, which also has a `code` and a `subject`.
        warnings: What deserves a look, in the same form.
        overdue: The names of the jobs that are overdue.
    """

    ok: bool
    problems: list[Finding]
    instances: list[Instance]
    overdue: list[str]
    warnings: list[Finding] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Event:
    """What a listener is told.

    Attributes:
        name: Such as `run.failed`.
        at: When it happened, by the store's clock.
        job: The job's name, if it concerns one.
        run: The run as it was then, for `run.*` and `job.resolved`.
        text: The reason, if there is one.
    """

    name: str
    at: datetime
    job: str | None = None
    run: Run | None = None
    text: str = ""


@dataclass(frozen=True)
class Alert:
    """What a task in `notify` is given.

    Attributes:
        event: What happened, such as `run.failed`. `job`, `task` and `run_id` say to what.
        text: A sentence for people.
        count: How many alerts it stands for.
        key: The same for trouble and for its recovery, such as `job:backup`, to open and close an incident with.
        host: Where the run last started.
        url: The run's or job's page, if the instance that raised the alert has the setting `web_url`.
        output: The last 2,000 characters of the run's log, with the option `notify_output`.
    """

    event: str
    job: str | None
    task: str
    run_id: int | None
    text: str
    count: int
    # Left out of comparisons, so that an alert equals one that is written with the first six fields only.
    key: str | None = field(default=None, compare=False)
    host: str | None = field(default=None, compare=False)
    url: str | None = field(default=None, compare=False)
    output: str | None = field(default=None, compare=False, repr=False)


def program_of(job: Job) -> str | None:
    """What a crontab's line runs behind a wrapper such as `flock`, which its name comes from."""
    runs = job.metadata.get("runs") if isinstance(job.metadata, dict) else None
    return runs if isinstance(runs, str) else None


def args_were_erased(run: Run) -> bool:
    """A successor may also have none because it never got its source's result."""
    return run.args is None and (run.kind != "piped" or run.started_at is not None)


def as_json(record: Any) -> dict[str, Any]:
    """A record as the command line and the web API give it."""
    values = {item.name: getattr(record, item.name) for item in fields(record)}
    if isinstance(values.get("schedule"), Schedule):
        values["schedule"] = to_spec(values["schedule"])
    if isinstance(record, Health):
        values["findings"] = [
            {"level": level, "code": finding.code, "subject": finding.subject, "text": finding}
            for level, findings in (("problem", record.problems), ("warning", record.warnings))
            for finding in findings
        ]
    return dict(to_jsonable_python(values, timedelta_mode="float"))
