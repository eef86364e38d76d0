"""Jobs and runs as they are stored. Instants are microseconds since the epoch, and JSON stays text until needed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, TypedDict, Unpack, cast

from tocsin._util.digests import digest
from tocsin._util.sizes import one_line
from tocsin.model.hosts import without_pid

# What users see as "pending" is several states here, so that a claim never steps over rows it cannot take.
TIMED: Final = "timed"  # free to start at `queue_at`
READY: Final = "ready"  # free to start now
THROTTLED: Final = "throttled"  # ready, but its concurrency or rate limit is reached
BLOCKED: Final = "blocked"  # waits for another run of its job, or for a job that it needs
LINED_UP: Final = "lined_up"  # a backfill behind earlier ones; reviews do not load it yet
GATHERING: Final = "gathering"  # waits for the results of a map or spread, or of `current().gather`
RECEIVING: Final = "receiving"  # waits for a message until `queue_at`, and holds up no other run of its job
FOLLOWING: Final = "following"  # debounced, and waits for the run that holds its key
RUNNING: Final = "running"
AWAITING: Final = "awaiting_input"
SUCCEEDED: Final = "succeeded"  # a job's run stays in the queue table like this until its job is reviewed
FAILED: Final = "failed"
SKIPPED: Final = "skipped"
CANCELLED: Final = "cancelled"
WITHDRAWN: Final = "withdrawn"  # never stored: it tells the writer to delete the row

RELEASED = frozenset({TIMED, READY, THROTTLED})  # its job, if it has one, lets it start
WAITING = RELEASED | {BLOCKED}
BUSY = frozenset({RUNNING, GATHERING})  # it has its job's turn, and no review can take that away
PENDING = WAITING | {LINED_UP, GATHERING, RECEIVING, FOLLOWING}
UNFINISHED = PENDING | {RUNNING, AWAITING}
FINISHED = frozenset({SUCCEEDED, FAILED, SKIPPED, CANCELLED})

DEFAULT_QUEUE = "default"

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

dumps = json.JSONEncoder(separators=(",", ":")).encode


def loads(text: str | None, default: Any = None) -> Any:
    """Stored JSON, or `default` where it is absent or damaged: one bad row must not hide the others."""
    try:
        value = default if text is None else {} if text == "{}" else json.loads(text)
    except (ValueError, TypeError):
        return default
    return default if isinstance(default, dict | list) and not isinstance(value, type(default)) else value


def with_notes(text: str | None, changes: Any) -> str | None:
    notes = {key: value for key, value in (loads(text, {}) | changes).items() if value is not None}
    return dumps(notes) if notes else None


class RunNotes(TypedDict, total=False):
    """The rarely needed facts of a run. Setting one to `None` removes it."""

    tz: str | None
    previous: int | None
    metadata: Any
    principal: str | None
    context: Any
    caller: Any  # the limits and zone of the guarded caller that made the job
    until: int | None  # the last occurrence of the stretch that a skipped record stands for
    revived: bool | None  # given fresh attempts by `retry`, so no lateness rule applies
    spared: bool | None  # it waited for a running dependency, so no newer occurrence replaces it
    pinned: bool | None  # only the instance in `owner` may run it
    errors: list[str] | None
    failures: int | None  # attempts used up
    retrying: bool | None
    interrupted: bool | None  # its handler has run, though that attempt was not counted
    deaths: int | None
    died_at: str | None  # a digest of the checkpoint at the last death
    blamed: int | None  # deaths at which it was the only suspect, beside other runs
    calls: int | None
    unfit: list[str] | None  # digests of the schemas that rejected the arguments
    fields: dict[str, Any] | None
    input: dict[str, Any] | None
    output: str | None
    exit_code: int | None
    alert: bool | None
    told_slow: bool | None
    gathers: int | None  # how many results a gathering run waits for
    trace: dict[str, str] | None
    variables: dict[str, Any] | None  # see `app.propagate`
    positional: int | None  # how many of the arguments were given by position, if a decorator could tell
    tags: list[str] | None
    own_args: list[str] | None  # the arguments that `run_now` gave it in place of its job's
    progress: dict[str, Any] | None
    key: str | None  # the key that a following run will take
    follows: int | None  # the run that held that key
    debounced: bool | None
    blackout: bool | None  # it was skipped for a job that it needs, because of a blackout
    starts: list[list[Any]] | None  # see `model.starts`
    log: int | None  # the number of its latest start's log, until that start is in `starts`
    answers: list[list[Any]] | None  # what was provided: when, by whom, and the values with their secrets starred
    earlier_steps: int | None  # the last position before its latest `Continue` or `Await`
    waits: list[int] | None  # the positions of the steps for which it was suspended
    failed_step: int | None  # the position of the step whose failure ended it
    rewinds: list[int] | None  # for each retry with `from_step`, the position from which steps were discarded
    on_timeout: str | None  # the checkpoint to go on from if its wait for input times out
    on_failure: list[str] | None  # the tasks that this option has started, each for the last, ending with its own


@dataclass(slots=True)
class RunRow:
    """Rows are loaded by position, so the queue table's columns must all come before `missed`."""

    id: int  # 0 until it is stored
    task: str
    job: str | None
    kind: str
    state: str
    niceness: int  # lower goes first; see `niceness_of`
    due_at: int
    scheduled_for: int
    listed_at: int  # its place in listings: its occurrence, or else when it was made
    args: str | None = None
    started_at: int | None = None
    attempt: int = 0
    dedupe_key: str | None = None
    parent: int | None = None
    gather: int | None = None  # the run that gathers this one's result; 0 on that run itself
    policy: str | None = None  # the options that its job, or the call that enqueued it, gave it
    checkpoint: str | None = None
    reason: str | None = None
    host: str | None = None
    notes_json: str | None = None
    queue: str = DEFAULT_QUEUE
    claimed_at: int | None = None  # when its latest start began, until that is in its notes
    only_host: str | None = None  # the one host that may run it
    steps: int | None = None  # the last position among its stored steps
    # While in the queue table:
    queue_at: int = 0  # when a timed run becomes ready, and then its place in the queue
    expires_at: int | None = None  # from then on it is not claimed, or its wait for input is over
    owner: int | None = None  # the instance that runs it, or for which it is reserved
    token: int | None = None  # the claim, which every write by the owner must match
    cancelling: int = 0
    bucket: str | None = None  # none unless limits may apply; see `rules.limits.bucket_of`
    pool: str | None = None  # while it runs, the bucket of the pool that it counts against
    review_by: int | None = None  # how soon after its success its job needs a review; none is at once
    follower: int | None = None  # the debounced run that takes its key when it ends
    # Once finished:
    finished_at: int | None = None
    result: str | None = None
    # In the history only:
    missed: int = 0
    keep_until: int | None = None  # set only where its job has a retention of its own

    @property
    def notes(self) -> RunNotes:
        return {} if self.notes_json is None else cast(RunNotes, loads(self.notes_json, {}))

    def note(self, **changes: Unpack[RunNotes]) -> None:
        self.notes_json = with_notes(self.notes_json, changes)

    @property
    def has_progress(self) -> bool:
        return self.checkpoint is not None or bool(self.steps)

    def end(self, state: str, reason: object, at: int) -> None:
        if self.state == FOLLOWING:  # in the history, any number of runs may have one key
            self.dedupe_key = self.notes.get("key")
        self.state, self.finished_at = state, at
        self.reason = None if reason is None else one_line(reason)
        self.owner = self.token = None

    def wait_until(self, due: int, now: int) -> None:
        self.due_at = self.queue_at = due
        self.state = READY if due <= now else TIMED
        self.owner = self.token = self.expires_at = None


def niceness_of(priority: int, *, bulk: bool = False) -> int:
    """The elements of a map go after other runs of their priority, so that a large one makes nothing late."""
    return -2 * priority + bulk


def new_run(task: str, kind: str, args: str | None, priority: int, queue: str, due: int, now: int) -> RunRow:
    state = READY if due <= now else TIMED
    return RunRow(0, task, None, kind, state, niceness_of(priority), due, due, now, args, queue=queue, queue_at=due)


class JobNotes(TypedDict, total=False):
    holds: dict[str, str] | None  # who keeps the job from running, and why
    held_until: dict[str, int] | None  # by holder, for the holds that end by themselves
    overrides: Sequence[Sequence[Any]] | None  # see `model.overrides`
    declared: Sequence[Any] | None  # the `Definition` under its overrides
    taken: list[int] | None  # occurrences past the cursor whose runs were cancelled
    resumed_at: int | None
    pruned_through: int | None  # the newest occurrence whose run was pruned
    backfill_size: int | None  # of its latest backfill, with any that were unfinished then
    told_overdue: bool | None
    omitted_at: int | None  # since when it has been `omitted`
    declarer_died: str | None  # the last instance that declared it, if that one died
    told_late: bool | None
    unmet: int | None  # with `succeed_within`, the oldest occurrence that no success has followed, or the next one
    alerted: bool | None  # its trouble was told, and its recovery has yet to be


ENDED = ("done", "retired")  # states of a job
_TEXT_TOTALS = ("last_error", "last_skip")


@dataclass(slots=True)
class JobRow:
    name: str
    task: str
    schedule: str
    tz: str
    args: str
    policy: str
    group_name: str | None
    facts: str | None  # the run notes that each of its runs starts with
    is_local: int  # its schedule holds a callable, so only a program that declares it can plan it
    principal: str | None
    program: str | None  # the program that declares it; none for an added job
    origin: int  # what an unanchored interval counts from
    since: int | None  # occurrences up to here need no run
    state: str = "active"
    reason: str | None = None
    omitted: int = 0  # the newest planning instance of its program does not declare it
    cursor_at: int | None = None  # the newest occurrence that has been dealt with; it only moves forward
    next_run_at: int | None = None
    owed_since: int | None = None  # when its oldest unstarted scheduled run was, or will be, due
    review_at: int | None = None  # when a planner must look at it next
    expires_at: int | None = None  # the end of a guarded job's time to live
    ended_at: int | None = None
    has_line: int = 0  # it has runs in the state `lined_up`
    awaits: str | None = None  # the job whose run it needs next
    last_run: int | None = None
    failures_in_a_row: int = 0
    stats: str | None = None
    notes_json: str | None = None
    late_at: int | None = None  # when it misses its `succeed_within`, unless it succeeds first
    trouble: int | None = None  # flags, by which health finds it; see `rules.troubles`

    @property
    def notes(self) -> JobNotes:
        return {} if self.notes_json is None else cast(JobNotes, loads(self.notes_json, {}))

    def note(self, **changes: Unpack[JobNotes]) -> None:
        self.notes_json = with_notes(self.notes_json, changes)

    @property
    def totals(self) -> dict[str, Any]:
        """Its `stats`, less any count that is damaged."""
        return {key: each for key, each in loads(self.stats, {}).items() if type(each) is int or key in _TEXT_TOTALS}

    @property
    def floor(self) -> int:
        """Occurrences after this instant are still to be dealt with."""
        return max(DAWN if self.cursor_at is None else self.cursor_at, DAWN if self.since is None else self.since)


ONE_SHOT_GRACE = MINUTE  # a one-off job may be added this long after its time, and runs at once
DAWN = -2_208_900_000 * SECOND  # early in 1900, before any instant that Tocsin accepts
NEVER = 2**62


@dataclass(slots=True)
class TaskRow:
    """A task as its program publishes it."""

    name: str
    args_schema: str
    policy: str
    limited: int = 0  # its runs may have limits, so they are claimed by `ops.limits`


GONE = 2  # an instance that died, and whose runs have all been recovered. Its row is only there to be shown
GONE_LISTED_FOR = DAY


@dataclass(slots=True)
class InstanceRow:
    id: int
    seq: int  # the order of starting
    program: str
    host: str
    plans: int
    works: int
    slots: int
    started_at: int
    heartbeat_at: int
    lease: int
    shortest_lease: int  # among its own and those of the runs it has taken
    lapsed: int = 0  # 1 once it is declared dead, so that its declarations no longer count; then `GONE`
    format: int | None = None  # the newest format that its release knows; release 1.0 does not say
    queues: str | None = None  # JSON: its setting `queues`
    findings: str | None = None  # JSON: what it finds wrong with itself, each as text, code and subject

    @property
    def host_name(self) -> str:
        return without_pid(self.host)

    def is_live(self, now: int) -> bool:
        return not self.lapsed and self.heartbeat_at + self.lease >= now


@dataclass(slots=True)
class BucketRow:
    """The recent starts of runs that share a limit, and the place in line of those among them that are throttled."""

    task: str
    bucket: str
    concurrency: int | None = None  # of the limit that its throttled runs wait for
    starts: str = "[]"  # [instant, count] pairs within the rate's window
    opens_at: int | None = None  # when its throttled runs may next be tried; none if it has none
    stale_at: int = 0  # from then on `starts` no longer matters
    queue: str = DEFAULT_QUEUE  # of its throttled runs
    niceness: int = 0  # of the most urgent of them
    served_at: int = 0  # when one of its runs last started; the bucket served longest ago goes first
    waits_for: str | None = None  # a pool's bucket or `SUSPECTS`; none for its own limit
    only_host: str | None = None  # of its throttled runs


@dataclass(slots=True)
class HoldRow:
    """A paused queue, task or host."""

    kind: str
    name: str
    since: int
    actor: str | None
    reason: str | None = None
    ends_at: int | None = None

    @property
    def version(self) -> str:
        """What a page sends back, to say which pause it showed."""
        return f"{self.since} {self.ends_at} {digest(self.reason)}"


@dataclass(slots=True)
class TagRow:
    run_id: int
    tag: str
    listed_at: int


@dataclass(slots=True)
class LogRow:
    """A piece of one attempt's log."""

    run_id: int
    attempt: int  # unlike a run's own count, it never starts again
    start_byte: int  # in all that the attempt wrote, so that a gap shows
    end_byte: int
    is_private: int  # a handler logged it, so only operators read it
    content: str


@dataclass(slots=True)
class AuditRow:
    at: int
    actor: str | None
    action: str
    job: str | None
    run_id: int | None
    detail: str | None
    id: int = 0
