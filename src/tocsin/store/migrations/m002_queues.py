"""Format 2. It only adds, so release 1.0 goes on working until `finish`. No statement rewrites a large table."""

from typing import Any

from alembic.operations import Operations
from sqlalchemy import BigInteger, Column, Integer, MetaData, String, Table, Text, inspect, text
from sqlalchemy.dialects.mysql import LONGTEXT
from sqlalchemy.schema import CreateTable

Name = String(255).with_variant(String(255, collation="C"), "postgresql")
Label = String(100).with_variant(String(100, collation="C"), "postgresql")
Word = String(32)
Document = Text().with_variant(LONGTEXT(), "mysql", "mariadb")
MYSQL: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}


def upgrade(op: Operations) -> None:
    """MySQL cannot roll back DDL, so there each step may have been done by an attempt that was interrupted."""
    is_mysql = op.get_context().dialect.name == "mysql"
    if op.get_context().dialect.name == "postgresql":
        # All at once and in the order of a use case's own locks, which leaves live workers little to deadlock with.
        op.execute("LOCK TABLE tocsin_instances, tocsin_jobs, tocsin_queue, tocsin_buckets, tocsin_history")
    for table in (*_new_tables(), _logs_table(), _steps_table(), _messages_table()):
        op.execute(CreateTable(table, if_not_exists=True))
    for name, columns in _new_columns().items():
        present = _names(op, "columns", name)
        for column in columns:
            if column.name not in present:
                op.add_column(name, column)
    for name, columns_of_index, where in _new_indexes(is_mysql):
        table_name = f"tocsin_{name.partition('_')[0]}"
        if f"tocsin_{name}" not in _names(op, "indexes", table_name):
            condition = text(where) if where else None
            op.create_index(
                f"tocsin_{name}",
                table_name,
                columns_of_index.split(),
                unique=name == "messages_key",
                sqlite_where=condition,
                postgresql_where=condition,
            )
    if not op.get_context().opts.get("version_has_key"):
        _give_the_version_a_key(op)


def finish(op: Operations) -> None:
    """Once release 1.0 is gone: drop the index that only it uses, and the tags and logs of the runs that it pruned."""
    if op.get_context().as_sql or "tocsin_queue_ready" in _names(op, "indexes", "tocsin_queue"):
        op.drop_index("tocsin_queue_ready", "tocsin_queue")
    limit = f"LIMIT {2**62}" if op.get_context().dialect.name == "mysql" else ""  # or `sql_safe_updates` refuses it
    for table in ("tocsin_tags", "tocsin_logs"):
        op.execute(
            f"DELETE FROM {table} WHERE run_id > 0 AND NOT EXISTS (SELECT 1 FROM tocsin_queue WHERE id = run_id) "
            f"AND NOT EXISTS (SELECT 1 FROM tocsin_history WHERE id = run_id) {limit}"
        )
    _refuse_leases_of_1_0(op, limit)


def _refuse_leases_of_1_0(op: Operations, limit: str) -> None:
    """An instance that was only cut off would come back and claim runs, as it checks the format just when it starts.

    Marked as lapsed, it must store its row anew, and gives no format.
    """
    lapsed = "CASE WHEN lapsed = 0 THEN 1 ELSE lapsed END"
    op.execute(f"UPDATE tocsin_instances SET format = 1, lapsed = {lapsed} WHERE format IS NULL {limit}")
    if op.get_context().dialect.name == "sqlite":
        op.execute(
            "CREATE TRIGGER tocsin_needs_release_1_1 BEFORE INSERT ON tocsin_instances WHEN NEW.format IS NULL "
            "BEGIN SELECT RAISE(ABORT, 'tocsin_needs_release_1_1'); END"
        )
    else:
        op.execute("ALTER TABLE tocsin_instances ADD CONSTRAINT tocsin_needs_release_1_1 CHECK (format IS NOT NULL)")


def _names(op: Operations, what: str, table: str) -> set[str]:
    if op.get_context().as_sql:
        return set()
    return {item["name"] for item in getattr(inspect(op.get_bind()), f"get_{what}")(table)}


def _new_tables() -> list[Table]:
    holds: list[Column[Any]] = [
        Column("namespace", String(100), primary_key=True),
        Column("kind", Word, primary_key=True),
        Column("name", Name, primary_key=True),
        Column("since", BigInteger, nullable=False),
        Column("actor", Name),
        Column("reason", Document),
        Column("ends_at", BigInteger),
    ]
    tags: list[Column[Any]] = [
        Column("run_id", BigInteger, primary_key=True, autoincrement=False),
        Column("tag", Label, primary_key=True),
        Column("namespace", String(100), nullable=False),
        Column("listed_at", BigInteger, nullable=False),
    ]
    return [Table("tocsin_holds", MetaData(), *holds, **MYSQL), Table("tocsin_tags", MetaData(), *tags, **MYSQL)]


def _logs_table() -> Table:
    return Table(
        "tocsin_logs",
        MetaData(),
        Column("run_id", BigInteger, primary_key=True, autoincrement=False),
        Column("attempt", Integer, primary_key=True, autoincrement=False),
        Column("start_byte", BigInteger, primary_key=True, autoincrement=False),
        Column("namespace", String(100), nullable=False),
        Column("end_byte", BigInteger, nullable=False),
        Column("is_private", Integer, nullable=False),
        Column("content", Document, nullable=False),
        **MYSQL,
    )


def _steps_table() -> Table:
    return Table(
        "tocsin_steps",
        MetaData(),
        Column("run_id", BigInteger, primary_key=True, autoincrement=False),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("namespace", String(100), nullable=False),
        Column("started_at", BigInteger, nullable=False),
        *(Column(name, BigInteger) for name in ("wake_at", "finished_at")),
        Column("attempts", Integer, nullable=False),
        *(Column(name, Integer) for name in ("number", "last_begun")),
        *(Column(name, Word, nullable=False) for name in ("kind", "state")),
        Column("args_digest", Word),
        *(Column(name, Name) for name in ("step_key", "topic")),
        Column("name", Document, nullable=False),
        *(Column(name, Document) for name in ("children", "result", "reason", "error", "message_schema")),
        **MYSQL,
    )


def _messages_table() -> Table:
    return Table(
        "tocsin_messages",
        MetaData(),
        Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("namespace", String(100), nullable=False),
        Column("sent_at", BigInteger, nullable=False),
        Column("run_id", BigInteger),
        Column("is_new", Integer),
        Column("topic", Name, nullable=False),
        Column("dedupe_key", Name),
        Column("value", Document, nullable=False),
        sqlite_autoincrement=True,
        **MYSQL,
    )


def _new_columns() -> dict[str, list[Column[Any]]]:
    def queue() -> Column[str]:
        return Column("queue", Label, nullable=False, server_default="default")

    return {
        "tocsin_instances": [Column("format", Integer), Column("queues", Document), Column("findings", Document)],
        "tocsin_jobs": [Column("late_at", BigInteger), Column("trouble", Integer)],
        "tocsin_queue": [
            queue(),
            Column("claimed_at", BigInteger),
            Column("only_host", Name),
            Column("pool", Word),
            *(Column(name, BigInteger) for name in ("review_by", "follower", "finished_at")),
            Column("result", Document),
            Column("steps", Integer),
        ],
        "tocsin_buckets": [
            queue(),
            Column("niceness", Integer, nullable=False, server_default="0"),
            Column("served_at", BigInteger, nullable=False, server_default="0"),
            Column("waits_for", Word),
            Column("only_host", Name),
        ],
        "tocsin_history": [
            queue(),
            Column("claimed_at", BigInteger),
            Column("only_host", Name),
            Column("dismissed", Integer),
            Column("steps", Integer),
        ],
    }


def _new_indexes(is_mysql: bool) -> list[tuple[str, str, str | None]]:
    """Each one's name, columns and condition. MySQL has no partial indexes, so there the state is a column."""
    state = "state" if is_mysql else ""
    return [
        ("queue_next", f"namespace {state} queue niceness queue_at id", "state = 'ready'"),
        ("queue_task", f"namespace {state} queue task niceness queue_at id", "state = 'ready'"),
        *([] if is_mysql else [("queue_succeeded", "namespace queue_at", "state = 'succeeded'")]),
        *([] if is_mysql else [("queue_receiving", "namespace queue_at", "state = 'receiving'")]),
        ("queue_expiring", "job namespace expires_at", "job IS NULL AND expires_at IS NOT NULL"),
        ("jobs_late", "namespace late_at", "late_at IS NOT NULL"),
        ("jobs_trouble", "namespace trouble", "trouble IS NOT NULL"),
        ("buckets_turn", "namespace queue niceness served_at", "opens_at IS NOT NULL"),
        ("history_queue", "namespace queue listed_at id", "queue <> 'default'"),
        ("history_key", "dedupe_key namespace listed_at id", "dedupe_key IS NOT NULL"),
        ("tags_listed", "tag namespace listed_at run_id", None),
        ("steps_receiving", "topic namespace finished_at started_at", "topic IS NOT NULL"),
        ("messages_free", "topic namespace run_id id", None),
        ("messages_key", "dedupe_key topic namespace", "dedupe_key IS NOT NULL"),
        ("messages_new", "namespace is_new id", "is_new = 1"),
        ("messages_sent", "namespace sent_at", None),
    ]


def _give_the_version_a_key(op: Operations) -> None:
    """Replication and some managed servers need one on every table."""
    context = op.get_context()
    if not context.as_sql and inspect(op.get_bind()).get_pk_constraint("tocsin_version")["constrained_columns"]:
        return
    if context.dialect.name == "sqlite":
        op.execute("ALTER TABLE tocsin_version RENAME TO tocsin_version_1")
        op.execute("CREATE TABLE tocsin_version (version INTEGER NOT NULL PRIMARY KEY, oldest_reader INTEGER NOT NULL)")
        op.execute("INSERT INTO tocsin_version SELECT version, oldest_reader FROM tocsin_version_1")
        op.execute("DROP TABLE tocsin_version_1")
    else:
        op.execute("ALTER TABLE tocsin_version ADD PRIMARY KEY (version)")
