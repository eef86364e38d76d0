"""The tables as the code expects them. The migrations must produce exactly these."""

from dataclasses import fields
from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, String, Table, Text, text
from sqlalchemy.dialects.mysql import LONGTEXT

from tocsin.model.rows import AuditRow, BucketRow, HoldRow, InstanceRow, JobRow, LogRow, RunRow, TagRow, TaskRow
from tocsin.model.steps import MessageRow, StepRow

metadata = MetaData()

Name = String(255).with_variant(String(255, collation="C"), "postgresql")
Label = String(100).with_variant(String(100, collation="C"), "postgresql")
Word = String(32)
Document = Text().with_variant(LONGTEXT(), "mysql", "mariadb")
Id = BigInteger().with_variant(Integer(), "sqlite")


def _table(name: str, *parts: Any, **options: Any) -> Table:
    return Table(
        f"tocsin_{name}",
        metadata,
        *parts,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        **options,
    )


def _namespace(*, key: bool = False) -> Column[str]:
    return Column("namespace", String(100), nullable=False, primary_key=key)


def _columns(kind: Any, names: str, *, nullable: bool = True) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name in names.split()]


def _queue_name() -> Column[str]:
    return Column("queue", Label, nullable=False, server_default="default")


def _index(name: str, columns: str, where: str | None = None, *, unique: bool = False) -> Index:
    """MySQL has no partial indexes, so there the condition is dropped."""
    condition = None if where is None else text(where)
    return Index(f"tocsin_{name}", *columns.split(), unique=unique, sqlite_where=condition, postgresql_where=condition)


def _state_index(name: str, state: str, columns: str) -> tuple[Index, Index]:
    """Over the runs in one state. PostgreSQL cannot seek past a column that the index's own condition fixes."""
    partial = _index(name, columns.replace(" state", ""), f"state = '{state}'")
    partial.ddl_if(("sqlite", "postgresql"))  # type: ignore[arg-type]  # a tuple is documented, but not annotated
    return partial, _index(name, columns).ddl_if("mysql")


def _run_columns() -> list[Column[Any]]:
    return [
        *_columns(BigInteger, "due_at scheduled_for listed_at", nullable=False),
        *_columns(BigInteger, "started_at parent gather"),
        *_columns(Integer, "niceness attempt", nullable=False),
        _namespace(),
        *_columns(Name, "task", nullable=False),
        *_columns(Word, "kind state", nullable=False),
        *_columns(Name, "job dedupe_key host"),
        *_columns(Document, "args policy checkpoint reason notes_json"),
    ]


# Unfinished runs, and successes that their job has yet to count. Claims touch nothing else, however long the history.
queue = _table(
    "queue",
    Column("id", Id, primary_key=True),
    *_columns(BigInteger, "queue_at", nullable=False),
    *_columns(BigInteger, "expires_at owner token"),
    *_run_columns(),
    *_columns(Integer, "cancelling", nullable=False),
    *_columns(Word, "bucket"),
    _queue_name(),
    *_columns(BigInteger, "claimed_at"),
    *_columns(Name, "only_host"),
    *_columns(Word, "pool"),
    *_columns(BigInteger, "review_by follower finished_at"),
    *_columns(Document, "result"),
    *_columns(Integer, "steps"),
    *_state_index("queue_next", "ready", "namespace state queue niceness queue_at id"),
    *_state_index("queue_task", "ready", "namespace state queue task niceness queue_at id"),
    _state_index("queue_succeeded", "succeeded", "namespace state queue_at")[0],  # on MySQL, the next one serves
    _state_index("queue_receiving", "receiving", "namespace state queue_at")[0],  # likewise
    *_state_index("queue_timed", "timed", "namespace state queue_at"),
    *_state_index("queue_throttled", "throttled", "namespace bucket task state niceness queue_at"),
    *_state_index("queue_awaiting", "awaiting_input", "namespace state expires_at"),
    _index("queue_expiring", "job namespace expires_at", "job IS NULL AND expires_at IS NOT NULL"),
    _index("queue_owned", "owner token", "owner IS NOT NULL"),
    _index("queue_job", "job namespace state id", "job IS NOT NULL"),
    _index("queue_key", "dedupe_key namespace", "dedupe_key IS NOT NULL", unique=True),
    _index("queue_parent", "parent gather", "parent IS NOT NULL"),
    sqlite_autoincrement=True,  # an id is never used twice, though its row leaves for the history
)

# Finished runs. Rows are appended and pruned; only `retry` takes one back.
history = _table(
    "history",
    Column("id", Id, primary_key=True, autoincrement=False),
    *_columns(BigInteger, "finished_at missed", nullable=False),
    *_columns(BigInteger, "keep_until"),
    *_run_columns(),
    *_columns(Document, "result"),
    _queue_name(),
    *_columns(BigInteger, "claimed_at"),
    *_columns(Name, "only_host"),
    *_columns(Integer, "dismissed steps"),
    _index("history_queue", "namespace queue listed_at id", "queue <> 'default'"),
    _index("history_key", "dedupe_key namespace listed_at id", "dedupe_key IS NOT NULL"),
    _index("history_listed", "namespace listed_at id"),
    _index("history_task", "namespace task listed_at id"),
    _index("history_job", "job namespace listed_at id", "job IS NOT NULL"),
    _index("history_trouble", "namespace state listed_at id", "state <> 'succeeded'"),
    _index("history_parent", "parent gather", "parent IS NOT NULL"),
    _index("history_kept", "namespace keep_until id", "keep_until IS NOT NULL"),
)

jobs = _table(
    "jobs",
    _namespace(key=True),
    Column("name", Name, primary_key=True),
    *_columns(Name, "task tz", nullable=False),
    *_columns(Name, "group_name principal program awaits"),
    *_columns(Word, "state", nullable=False),
    *_columns(BigInteger, "origin", nullable=False),
    *_columns(BigInteger, "since cursor_at next_run_at owed_since review_at expires_at ended_at last_run"),
    *_columns(Integer, "is_local omitted has_line failures_in_a_row", nullable=False),
    *_columns(Document, "schedule args policy", nullable=False),
    *_columns(Document, "facts reason stats notes_json"),
    *_columns(BigInteger, "late_at"),
    *_columns(Integer, "trouble"),
    _index("jobs_late", "namespace late_at", "late_at IS NOT NULL"),
    _index("jobs_trouble", "namespace trouble", "trouble IS NOT NULL"),
    _index("jobs_review", "namespace review_at", "review_at IS NOT NULL"),
    _index("jobs_principal", "principal namespace", "principal IS NOT NULL"),
    _index("jobs_program", "program namespace", "program IS NOT NULL"),
    _index("jobs_awaits", "awaits namespace", "awaits IS NOT NULL"),
    _index("jobs_state", "namespace state name", "state <> 'active'"),
    _index("jobs_group", "group_name namespace name", "group_name IS NOT NULL"),
    _index("jobs_failing", "namespace failures_in_a_row", "failures_in_a_row > 0"),
    _index("jobs_owed", "namespace owed_since cursor_at", "owed_since IS NOT NULL"),
    _index("jobs_ended", "ended_at", "ended_at IS NOT NULL"),
)

tasks = _table(
    "tasks",
    _namespace(key=True),
    Column("name", Name, primary_key=True),
    *_columns(Document, "args_schema policy", nullable=False),
    *_columns(Integer, "limited", nullable=False),
)

instances = _table(
    "instances",
    _namespace(key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    *_columns(Name, "program host", nullable=False),
    *_columns(BigInteger, "seq started_at heartbeat_at lease shortest_lease", nullable=False),
    *_columns(Integer, "plans works slots lapsed", nullable=False),
    *_columns(Integer, "format"),
    *_columns(Document, "queues findings"),
)

buckets = _table(
    "buckets",
    _namespace(key=True),
    Column("task", Name, primary_key=True),
    Column("bucket", Word, primary_key=True),
    *_columns(Integer, "concurrency"),
    *_columns(BigInteger, "opens_at"),
    *_columns(BigInteger, "stale_at", nullable=False),
    *_columns(Document, "starts", nullable=False),
    _queue_name(),
    Column("niceness", Integer, nullable=False, server_default="0"),
    Column("served_at", BigInteger, nullable=False, server_default="0"),
    *_columns(Word, "waits_for"),
    *_columns(Name, "only_host"),
    _index("buckets_open", "namespace opens_at", "opens_at IS NOT NULL"),
    _index("buckets_turn", "namespace queue niceness served_at", "opens_at IS NOT NULL"),
)

holds = _table(
    "holds",
    _namespace(key=True),
    Column("kind", Word, primary_key=True),
    Column("name", Name, primary_key=True),
    *_columns(BigInteger, "since", nullable=False),
    *_columns(Name, "actor"),
    *_columns(Document, "reason"),
    *_columns(BigInteger, "ends_at"),
)

tags = _table(
    "tags",
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("tag", Label, primary_key=True),
    _namespace(),
    *_columns(BigInteger, "listed_at", nullable=False),
    _index("tags_listed", "tag namespace listed_at run_id"),
)

logs = _table(
    "logs",
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("attempt", Integer, primary_key=True, autoincrement=False),
    Column("start_byte", BigInteger, primary_key=True, autoincrement=False),
    _namespace(),
    *_columns(BigInteger, "end_byte", nullable=False),
    *_columns(Integer, "is_private", nullable=False),
    *_columns(Document, "content", nullable=False),
)

steps = _table(
    "steps",
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    _namespace(),
    *_columns(BigInteger, "started_at", nullable=False),
    *_columns(BigInteger, "wake_at finished_at"),
    *_columns(Integer, "attempts", nullable=False),
    *_columns(Integer, "number last_begun"),
    *_columns(Word, "kind state", nullable=False),
    *_columns(Word, "args_digest"),
    *_columns(Name, "step_key topic"),
    *_columns(Document, "name", nullable=False),
    *_columns(Document, "children result reason error message_schema"),
    _index("steps_receiving", "topic namespace finished_at started_at", "topic IS NOT NULL"),
)

# A message that was received stays until it is pruned, so that its key is still known.
messages = _table(
    "messages",
    Column("id", Id, primary_key=True),
    _namespace(),
    *_columns(BigInteger, "sent_at", nullable=False),
    *_columns(BigInteger, "run_id"),
    *_columns(Integer, "is_new"),
    *_columns(Name, "topic", nullable=False),
    *_columns(Name, "dedupe_key"),
    *_columns(Document, "value", nullable=False),
    _index("messages_free", "topic namespace run_id id"),
    _index("messages_key", "dedupe_key topic namespace", "dedupe_key IS NOT NULL", unique=True),
    _index("messages_new", "namespace is_new id", "is_new = 1"),
    _index("messages_sent", "namespace sent_at"),
    sqlite_autoincrement=True,
)

# Named values, whose rows also serve as locks.
marks = _table("marks", _namespace(key=True), Column("name", Name, primary_key=True), *_columns(Document, "value"))

audit = _table(
    "audit",
    Column("id", Id, primary_key=True),
    _namespace(),
    *_columns(BigInteger, "at", nullable=False),
    *_columns(BigInteger, "run_id"),
    *_columns(Word, "action", nullable=False),
    *_columns(Name, "actor job"),
    *_columns(Document, "detail"),
    _index("audit_at", "namespace at"),
    _index("audit_job", "job namespace id", "job IS NOT NULL"),
    sqlite_autoincrement=True,
)

# One row: the last migration applied, and the oldest format that a program must know to work here.
version = _table(
    "version",
    Column("version", Integer, primary_key=True, autoincrement=False),
    *_columns(Integer, "oldest_reader", nullable=False),
)

ROW_TYPES: dict[Table, type[Any]] = {
    queue: RunRow,
    history: RunRow,
    jobs: JobRow,
    tasks: TaskRow,
    instances: InstanceRow,
    buckets: BucketRow,
    holds: HoldRow,
    tags: TagRow,
    logs: LogRow,
    steps: StepRow,
    messages: MessageRow,
    audit: AuditRow,
}
STORED_FIELDS = {
    table: tuple(field.name for field in fields(row) if field.name in table.c) for table, row in ROW_TYPES.items()
}
