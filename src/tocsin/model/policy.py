"""The options of tasks and jobs: how they are checked, stored and merged."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from tocsin._util.sizes import is_name
from tocsin._util.times import format_duration, parse_duration, parse_instant
from tocsin._util.validation import explain
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.model.alerting import read_addresses, read_notify_on
from tocsin.model.fields import AnyCase, LeaseSpan, PositiveSpan, Span
from tocsin.model.queues import check_name
from tocsin.model.retry import Retry, read_retry, split_on, write_retry
from tocsin.model.rows import DEFAULT_QUEUE
from tocsin.schedules import Window, read_windows, write_windows

MAX_PRIORITY = 1_000_000_000
MAX_DESCRIPTION = 2000


class Rate(NamedTuple):
    starts: int
    window: timedelta


def _read_rate(value: object) -> Rate:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*(\S.*)", value) if isinstance(value, str) else None
    if match:
        window = parse_duration(match[2] if match[2][0].isdigit() else f"1{match[2]}", "window")
        if int(match[1]) and window:
            return Rate(int(match[1]), window)
    raise BadInput(f"bad rate {short_repr(value)}: write it like '100/m' or '5/10s'")


def _read_jitter(value: object) -> tuple[timedelta, timedelta]:
    pair = value if isinstance(value, tuple | list) else (0, value)
    if len(pair) != 2 or parse_duration(pair[0]) > parse_duration(pair[1]):
        raise BadInput(f"bad jitter {short_repr(value)}: give a duration or a (min, max) pair")
    return parse_duration(pair[0]), parse_duration(pair[1])


def _read_process(value: object) -> bool | str:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.strip().lower() == "reuse":
        return "reuse"
    raise BadInput(f"bad process {short_repr(value)}: give true, false or 'reuse'")


def _read_logs(value: object) -> bool | int:
    if isinstance(value, bool):
        return value
    with suppress(ValidationError, OverflowError):
        if isinstance(value, int | str) and 2**10 <= (size := TypeAdapter(ByteSize).validate_python(value)) <= 2**26:
            return int(size)
    raise BadInput(f"bad logs {short_repr(value)}: give true, false or a size from '1KiB' to '64MiB'")


def read_names(value: object) -> tuple[str, ...]:
    """One name or several, where a task stands for its name."""
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    names = [getattr(item, "name", item) for item in items]
    for name in names:
        if not is_name(name):
            raise BadInput(f"{'text with blanks around it' if isinstance(name, str) else short_repr(name)} is no name")
    return tuple(dict.fromkeys(map(str, names)))


def _read_task(value: object) -> str:
    if isinstance(value, list | tuple | set | frozenset):
        raise BadInput(f"{short_repr(value)} is several tasks: give one")
    return read_names(value)[0]


_Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
_Names = Annotated[tuple[str, ...], BeforeValidator(read_names)]
_Instant = Annotated[datetime, BeforeValidator(lambda value, info: parse_instant(value, info.context))]
_Rate = Annotated[
    Rate, PlainValidator(_read_rate), PlainSerializer(lambda rate: f"{rate.starts}/{format_duration(rate.window)}")
]
_Jitter = Annotated[
    tuple[timedelta, timedelta],
    PlainValidator(_read_jitter),
    PlainSerializer(lambda pair: [format_duration(end) for end in pair]),
]


class RunPolicy(BaseModel, frozen=True, strict=True, defer_build=True):
    """Options that a task sets and a job overrides. `None` in the last five means the scheduler's."""

    retry: Annotated[Retry, PlainValidator(read_retry), PlainSerializer(write_retry)] = Retry()
    recover: bool = True
    timeout: PositiveSpan | None = None
    priority: Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    queue: Annotated[str, PlainValidator(lambda name: check_name(name))] = DEFAULT_QUEUE
    pool: Annotated[str, PlainValidator(lambda name: check_name(name, "pool"))] | None = None
    concurrency: _Count | None = None
    rate: _Rate | None = None
    limit_by: str | None = None
    process: Annotated[bool | Literal["reuse"], PlainValidator(_read_process)] = False
    recycle_after: _Count = 1000
    logs: Annotated[bool | int, PlainValidator(_read_logs)] = False  # a number is a size in bytes
    keep_args: Annotated[Literal["always", "on_error", "never"], AnyCase] = "always"
    exit_on_failure: bool = False
    max_calls: _Count | None = None
    on_failure: Annotated[str, BeforeValidator(_read_task)] | None = None
    warn_after: PositiveSpan | None = None
    notify_output: bool = False
    mailto: Annotated[tuple[str, ...], BeforeValidator(read_addresses)] = ()
    lease: LeaseSpan | None = None
    grace: Span | None = None
    retention: Span | None = None
    notify: _Names | None = None
    notify_on: Annotated[tuple[str, ...], BeforeValidator(read_notify_on)] | None = None

    @property
    def limited(self) -> bool:
        return self.concurrency is not None or self.rate is not None or self.pool is not None

    @property
    def beyond_release_1_0(self) -> str | None:
        """An option that release 1.0 would ignore or fail on, if there is one."""
        used = {"a queue": self.queue != DEFAULT_QUEUE, "a pool": self.pool, "a retry's jitter": self.retry.jitter}
        for name in ("warn_after", "notify_output", "mailto", "succeed_within", "each_host", "blackout", "on_failure"):
            used[f"the option {name}"] = getattr(self, name, None)
        used['process="reuse"'] = self.process == "reuse"
        used["the option notify_on"] = self.notify_on is not None  # even if it chooses nothing
        return next((what for what, is_used in used.items() if is_used), None)


class Policy(RunPolicy, frozen=True):
    """Adds the options that only a job has."""

    misfire: Annotated[Literal["latest", "all", "skip"], AnyCase] = "latest"
    max_lateness: Span | None = None
    overlap: Annotated[Literal["wait", "skip", "allow"], AnyCase] = "wait"
    jitter: _Jitter | None = None
    lookahead: Span | None = None
    pause_after: _Count | None = None
    succeed_within: PositiveSpan | None = None
    starts_at: _Instant | None = None
    ends_at: _Instant | None = None
    run_on_start: bool = False
    enabled: bool = True
    needs: _Names = ()
    each_host: bool = False
    description: Annotated[str, Field(max_length=MAX_DESCRIPTION)] | None = None
    blackout: Annotated[tuple[Window, ...], PlainValidator(read_windows), PlainSerializer(write_windows)] = ()


RUN_OPTIONS = frozenset(RunPolicy.model_fields)
LIMIT_OPTIONS = frozenset({"concurrency", "rate", "limit_by"})
# These describe a job but are no part of its stored policy.
JOB_OPTIONS = frozenset(Policy.model_fields) | {"tz", "group", "metadata", "ping"}
# Of `add_job` and `update_job`. A front that passes on a user's options must keep these out.
JOB_ARGUMENTS = frozenset({"name", "task", "schedule", "args", "until", "reason", "actor", "connection"})
# Other schedulers' words, for which the nearest spelling is no help.
_CALLED_HERE = {
    "timezone": "tz",
    "time_zone": "tz",
    "max_retries": "retry",
    "max_instances": "overlap",
    "misfire_grace_time": "max_lateness",
}


def check_options(options: Mapping[str, Any], owner: str, known: frozenset[str], zone: ZoneInfo | None = None) -> Any:
    """The policy options among `options`, checked and in their JSON form. `owner` names the task or job."""
    for key in options.keys() - known:
        if key in JOB_OPTIONS:
            raise BadInput(f"{owner}: {key!r} is an option of jobs, not of tasks")
        if (meant := _CALLED_HERE.get(key)) in known:
            raise BadInput(f"{owner}: unknown option {key!r}: did you mean {meant!r}?")
        raise BadInput(f"{owner}: {unknown('option', key, known)}")
    if options.keys().isdisjoint(Policy.model_fields):
        return {}
    try:
        if split_on(options)[1] is not None:
            raise BadInput("a retry's `on` cannot be stored, so give it where the task is registered")
        policy = Policy.model_validate(dict(options), context=zone)
    except (ValidationError, BadInput) as error:
        raise BadInput(f"{owner}: {explain(error) if isinstance(error, ValidationError) else error}") from None
    if policy.starts_at and policy.ends_at and policy.ends_at < policy.starts_at:
        raise BadInput(f"{owner}: ends_at {policy.ends_at} is before starts_at {policy.starts_at}")
    return policy.model_dump(mode="json", exclude_unset=True)


def check_pool(name: object, limits: Mapping[str, Any]) -> str:
    """A pool's stored options."""
    owner = f"pool {check_name(name, 'pool')!r}"
    for key in limits.keys() - {"concurrency", "rate"}:
        raise BadInput(f"{owner}: {unknown('option', key, ['concurrency', 'rate'])}")
    if not (given := {key: value for key, value in limits.items() if value is not None}):
        raise BadInput(f"{owner}: give it a concurrency, a rate or both")
    return options_text(check_options(given, owner, RUN_OPTIONS))


def options_text(options: Mapping[str, Any]) -> str:
    return json.dumps(options, sort_keys=True, separators=(",", ":")) if options else "{}"


@lru_cache(maxsize=4096)
def load_policy(task: str, job: str | None = None) -> Policy:
    """A task's stored options under a job's. Options that a later release wrote are ignored."""
    try:
        return Policy.model_validate(json.loads(task) | json.loads(job or "{}"))
    except (ValueError, TypeError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise BadInput(f"the stored policy cannot be read: {cause}") from None


@lru_cache(maxsize=4096)
def run_overrides(job: str) -> str | None:
    """The part of a job's stored options that its runs carry."""
    options = {key: value for key, value in json.loads(job).items() if key in RUN_OPTIONS}
    return options_text(options) if options else None


@lru_cache(maxsize=4096)
def has_own_limits(job: str | None) -> bool:
    """Whether a job's runs are counted apart from the other runs of its task."""
    return job is not None and not LIMIT_OPTIONS.isdisjoint(load_policy("{}", job).model_fields_set)
