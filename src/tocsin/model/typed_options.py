"""The options as type checkers see them. `model/policy` checks them, and a test keeps the two alike."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict

from tocsin._util.times import Duration, Instant
from tocsin.model.retry import Retry
from tocsin.schedules import Window


class Named(Protocol):
    """A task or a job, which stands for its name."""

    @property
    def name(self) -> str: ...


Names = str | Named | Collection[str | Named]


class TaskOptions(TypedDict, total=False):
    retry: Retry | int | Mapping[str, Any]
    recover: bool
    timeout: Duration | None
    priority: int
    queue: str
    pool: str | None
    concurrency: int | None
    rate: str | None
    limit_by: str | None
    process: bool | Literal["reuse"]
    recycle_after: int
    logs: bool | int | str
    keep_args: Literal["always", "on_error", "never"]
    exit_on_failure: bool
    max_calls: int | None
    on_failure: str | Named | None
    warn_after: Duration | None
    notify_output: bool
    mailto: str | Sequence[str]
    lease: Duration | None
    grace: Duration | None
    retention: Duration | None
    notify: Names | None
    notify_on: str | Collection[str] | None


class JobOptions(TaskOptions, total=False):
    misfire: Literal["latest", "all", "skip"]
    max_lateness: Duration | None
    overlap: Literal["wait", "skip", "allow"]
    jitter: Duration | Sequence[Duration] | None
    lookahead: Duration | None
    pause_after: int | None
    succeed_within: Duration | None
    starts_at: Instant | None
    ends_at: Instant | None
    run_on_start: bool
    enabled: bool
    needs: Names
    each_host: bool
    description: str | None
    blackout: Window | Sequence[Window | Mapping[str, Any]]
    tz: object
    group: str | None
    metadata: Any
    ping: str | None
