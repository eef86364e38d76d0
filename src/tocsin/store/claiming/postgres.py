"""Claims on PostgreSQL."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from tocsin.model.rows import dumps
from tocsin.store.claiming.base import (
    CARRIED,
    PROMOTED_AT_ONCE,
    RUN_COLUMNS,
    Claim,
    Claiming,
    FastPath,
    Success,
    claimable,
    claimed,
)
from tocsin.store.dialects.batches import Values

# The queue swings between empty and huge faster than its statistics follow. These settings leave the planner only
# the plan that is right at any size. The statements of one query form one transaction, so they end with it.
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;"


def _urgent(condition: str = "") -> str:
    return f"""ARRAY(
        SELECT id FROM json_array_elements_text(%(tasks)s) AS wanted(name), LATERAL (
            SELECT id, niceness, queue_at FROM tocsin_queue
            WHERE namespace = %(namespace)s AND task = wanted.name COLLATE "C"
                AND {claimable("%(owner)s", "%(due_by)s")} {condition}
            ORDER BY niceness, queue_at, id LIMIT %(limit)s FOR UPDATE SKIP LOCKED
        ) AS urgent ORDER BY niceness, queue_at, id LIMIT %(limit)s)"""


_CLAIM = f"""UPDATE tocsin_queue SET {claimed("%(owner)s", "%(token)s", "%(host)s", "%(now)s")}
    WHERE id = ANY({_urgent("AND bucket IS NULL")}) RETURNING {RUN_COLUMNS}"""
_READY = f"SELECT {RUN_COLUMNS} FROM tocsin_queue WHERE id = ANY({_urgent()})"
# Outcomes are looked up in a JSON object, not joined: a join can turn quadratic when the statistics are stale.
_SUCCEED = f"""WITH given AS MATERIALIZED (SELECT %(outcomes)s::jsonb AS by_id), gone AS (
        DELETE FROM tocsin_queue
        WHERE id = ANY(%(ids)s::bigint[]) AND cancelling = 0
            AND token = ((SELECT by_id FROM given) -> id::text ->> 0)::bigint
        RETURNING {CARRIED}, (SELECT by_id FROM given) -> id::text AS outcome)
    INSERT INTO tocsin_history ({CARRIED}, state, missed, finished_at, result)
    SELECT {CARRIED}, 'succeeded', 0, greatest((outcome ->> 1)::bigint, started_at), outcome ->> 2 FROM gone"""
_PROMOTE = f"""UPDATE tocsin_queue SET state = 'ready' WHERE id = ANY(ARRAY(
    SELECT id FROM tocsin_queue WHERE namespace = %(namespace)s AND state = 'timed' AND queue_at <= %(due_by)s
    ORDER BY queue_at LIMIT {PROMOTED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
_tasks_json = lru_cache(maxsize=16)(dumps)


def _by_index(conn: Connection, statement: str, parameters: Any) -> Any:
    """A cursor on the result of `statement`. Binding on the client lets several statements share a round trip."""
    from psycopg import ClientCursor

    raw: Any = conn.connection.dbapi_connection
    cursor = ClientCursor(raw).execute(_BY_INDEX + statement, parameters)
    while cursor.nextset():
        pass
    return cursor


def _parameters(namespace: str, claim: Claim) -> dict[str, object]:
    return claim._asdict() | {"namespace": namespace, "tasks": _tasks_json(claim.tasks)}


class _Fast(FastPath):
    def claim(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        statements = f"{_PROMOTE}; {_CLAIM}" if claim.promoting else _CLAIM
        return list(_by_index(conn, statements, _parameters(namespace, claim)).fetchall())

    def succeed(self, conn: Connection, successes: Sequence[Success]) -> int:
        outcomes = {success.id: success[1:] for success in successes}
        parameters = {"outcomes": dumps(outcomes), "ids": f"{{{','.join(map(str, outcomes))}}}"}
        return int(_by_index(conn, _SUCCEED, parameters).rowcount)


class PostgreSQLClaiming(Claiming):
    fast = _Fast()

    def ready(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        return list(_by_index(conn, _READY, _parameters(namespace, claim)).fetchall())

    def promote(self, conn: Connection, namespace: str, now: int) -> None:
        _by_index(conn, _PROMOTE, {"namespace": namespace, "due_by": now})
