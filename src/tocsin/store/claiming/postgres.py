"""Claims on PostgreSQL."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from tocsin.model.rows import dumps
from tocsin.store.claiming import base
from tocsin.store.claiming.base import Claim, Claiming, Success
from tocsin.store.dialects import postgres_prepared
from tocsin.store.dialects.batches import Values
from tocsin.store.dialects.sql import driver_of, in_pyformat

# The queue swings between empty and huge faster than its statistics follow. These settings leave the planner only
# the plan that is right at any size, so it can be kept. They end with the transaction, which outside any other is
# the one query.
_BY_INDEX = "SET LOCAL plan_cache_mode = force_generic_plan; " + "".join(
    f"SET LOCAL {name} = off; " for name in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")
)
_TASKS = "CAST(:tasks AS text[])"
# `task || ''` and `state || ''` keep the planner from the indexes on those columns.
_IN_ORDER = f"FROM tocsin_queue WHERE {base.READY_IN_QUEUE} AND task || '' = ANY({_TASKS})"
_PROMOTE = """UPDATE tocsin_queue SET state = 'ready' WHERE id = ANY(ARRAY(
    SELECT id FROM tocsin_queue WHERE namespace = :namespace AND state = 'timed' AND queue_at <= :due_by
    {} FOR UPDATE SKIP LOCKED))"""
# Outcomes are looked up in a JSON object, not joined: a join can turn quadratic when the statistics are stale.
_GIVEN = "WITH given AS MATERIALIZED (SELECT CAST(:outcomes AS jsonb) AS by_id)"
_OUTCOME = "((SELECT by_id FROM given) -> id::text)"
_OURS = f"""id = ANY(ARRAY(SELECT id FROM tocsin_queue WHERE id = ANY(CAST(:ids AS bigint[]))
    AND token = ({_OUTCOME} ->> 0)::bigint AND {base.UNDISTURBED} FOR UPDATE SKIP LOCKED))"""
_ARCHIVE = f"""{_GIVEN}, gone AS (
        DELETE FROM tocsin_queue WHERE {_OURS} RETURNING {base.CARRIED}, {_OUTCOME} AS outcome)
    INSERT INTO tocsin_history ({base.CARRIED}, state, missed, finished_at, result)
    SELECT {base.CARRIED}, 'succeeded', 0, greatest((outcome ->> 1)::bigint, started_at), outcome ->> 2 FROM gone"""
_MOVE = f"""WITH gone AS (DELETE FROM tocsin_queue WHERE id = ANY(CAST(:ids AS bigint[])) RETURNING *)
    {base.COPY_TO_HISTORY.replace("tocsin_queue", "gone")}"""
_MARK = f"""{_GIVEN} UPDATE tocsin_queue SET {base.SUCCEEDED_IN_QUEUE},
    finished_at = greatest(({_OUTCOME} ->> 1)::bigint, started_at), result = {_OUTCOME} ->> 2 WHERE {_OURS}"""


def _by_task(columns: str, limit: str, condition: str = "") -> str:
    # As a range, so that only the index with the task in it gives this order.
    return f"""SELECT {columns} FROM unnest({_TASKS}) AS wanted(name), LATERAL (
        SELECT {base.HEAD_COLUMNS} FROM tocsin_queue WHERE {base.READY_IN_QUEUE} {condition}
            AND task >= wanted.name COLLATE "C" AND task <= wanted.name COLLATE "C"
        ORDER BY task, niceness, queue_at, id LIMIT {limit}) AS urgent {base.URGENT_FIRST} LIMIT {limit}"""


def _claim(source: str) -> str:
    return f"""UPDATE tocsin_queue SET {base.CLAIMED} WHERE id = ANY(ARRAY(
        SELECT id {source} AND bucket IS NULL AND {base.not_paused(f"= ANY({_TASKS})")}
        {base.URGENT_FIRST} LIMIT :limit FOR UPDATE SKIP LOCKED)) RETURNING {base.RUN_COLUMNS}"""


_STATEMENTS = {
    "heads": base.heads_sql(),
    "most_urgent": f"SELECT {base.HEAD_COLUMNS} {_IN_ORDER} {base.URGENT_FIRST} LIMIT :limit",
    "most_urgent_by_task": _by_task(base.HEAD_COLUMNS, ":limit"),
    "promote": _PROMOTE.format(base.PROMOTED[False]),
    "promote_newest": _PROMOTE.format(base.PROMOTED[True]),
    "claim": _claim(_IN_ORDER),
    # Chosen first and locked afterwards, since each lock is a write. Twice as many, as another worker may hold some.
    "claim_by_task": _claim(
        f"""FROM tocsin_queue WHERE id = ANY(ARRAY({_by_task("id", "2 * :limit", "AND bucket IS NULL")}))
            AND state || '' = 'ready' AND (owner IS NULL OR owner = :owner)"""
    ),
    "archive": _ARCHIVE,
    "mark": _MARK,
    "move": _MOVE,
}


def _execute(conn: Connection, parameters: Mapping[str, object], *names: str) -> Any:
    """A cursor on the result of the last. Binding on the client lets several statements share a round trip."""
    from psycopg import ClientCursor

    statements = "; ".join(postgres_prepared.by_name(conn, name, _STATEMENTS[name]) for name in names)
    try:
        cursor = ClientCursor(driver_of(conn)).execute(_BY_INDEX + in_pyformat(statements), parameters)
    except Exception as error:
        postgres_prepared.note_error(conn, error)
        raise
    while cursor.nextset():
        pass
    return cursor


@lru_cache(maxsize=64)
def _text_array(names: tuple[str, ...]) -> str:
    # JSON's quoting serves, as a name has no control characters.
    return "{" + ",".join(json.dumps(name, ensure_ascii=False) for name in names) + "}"


def _number_array(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


def _fetch(conn: Connection, claim: Claim, *names: str) -> list[Values]:
    return list(_execute(conn, claim._asdict() | {"tasks": _text_array(claim.tasks)}, *names).fetchall())


class PostgreSQLClaiming(Claiming):
    def heads(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        return _fetch(conn, claim, "heads")

    def most_urgent(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        return _fetch(conn, claim, "most_urgent_by_task" if claim.by_task else "most_urgent")

    def claim(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        return _fetch(conn, claim, *["promote"] * claim.promoting, "claim_by_task" if claim.by_task else "claim")

    def promote(self, conn: Connection, namespace: str, now: int, *, newest: bool = False) -> None:
        _execute(conn, {"namespace": namespace, "due_by": now}, "promote_newest" if newest else "promote")

    def succeed(self, conn: Connection, successes: Sequence[Success], *, archive: bool) -> int:
        outcomes = {success.id: success[1:] for success in successes}
        parameters = {"outcomes": dumps(outcomes), "ids": _number_array(outcomes)}
        return int(_execute(conn, parameters, "archive" if archive else "mark").rowcount)

    def move_to_history(self, conn: Connection, ids: Sequence[int]) -> None:
        _execute(conn, {"ids": _number_array(ids)}, "move")
