"""Claims on SQLite."""

import json
from collections.abc import Sequence
from functools import lru_cache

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
from tocsin.store.dialects.batches import Values, batches
from tocsin.store.dialects.sql import driver_of

_RUN_JSON = f"json_group_array(json_array({RUN_COLUMNS}))"
_READY = f"""FROM tocsin_queue INDEXED BY tocsin_queue_ready
    WHERE namespace = :namespace AND task IN (SELECT value FROM json_each(:tasks))
        AND {claimable(":owner", ":due_by")}"""
_URGENT = "ORDER BY niceness, queue_at, id LIMIT :limit"
_CLAIM = f"""UPDATE tocsin_queue SET {claimed(":owner", ":token", ":host", ":now")}
    WHERE id IN (SELECT id {_READY} AND bucket IS NULL {_URGENT})"""
# Not RETURNING, which would hold the write lock until Python had fetched the last row.
_CLAIMED = f"SELECT {_RUN_JSON} FROM tocsin_queue WHERE owner = :owner AND token = :token"
# A trigger on the history deletes each row from the queue, which keeps this to one statement.
_SUCCEED = f"""INSERT INTO tocsin_history ({CARRIED}, state, missed, finished_at, result)
    SELECT {", ".join(f"q.{name}" for name in CARRIED.split(", "))}, 'succeeded', 0,
           max(json_extract(value, '$[2]'), started_at), json_extract(value, '$[3]')
    FROM json_each(?) CROSS JOIN tocsin_queue AS q ON q.id = json_extract(value, '$[0]')
    WHERE token = json_extract(value, '$[1]') AND cancelling = 0"""
_PROMOTE = f"""UPDATE tocsin_queue SET state = 'ready' WHERE id IN (
    SELECT id FROM tocsin_queue INDEXED BY tocsin_queue_timed
    WHERE namespace = ? AND state = 'timed' AND queue_at <= ? ORDER BY queue_at LIMIT {PROMOTED_AT_ONCE})"""
_tasks_json = lru_cache(maxsize=16)(dumps)


def _parameters(namespace: str, claim: Claim) -> dict[str, object]:
    return claim._asdict() | {"namespace": namespace, "tasks": _tasks_json(claim.tasks)}


class _Fast(FastPath):
    def claim(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        raw, parameters = driver_of(conn), _parameters(namespace, claim)
        if claim.promoting:
            raw.execute("PRAGMA synchronous = NORMAL")  # if this is lost it is simply done again, so skip the wait
            try:
                raw.execute(_PROMOTE, (namespace, claim.due_by))
            finally:
                raw.execute("PRAGMA synchronous = FULL")
        raw.execute(_CLAIM, parameters)
        return list(json.loads(raw.execute(_CLAIMED, parameters).fetchall()[0][0]))

    def succeed(self, conn: Connection, successes: Sequence[Success]) -> int:
        return sum(driver_of(conn).execute(_SUCCEED, (document,)).rowcount for _, document in batches(successes))


class SQLiteClaiming(Claiming):
    fast = _Fast()

    def ready(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        query = f"SELECT {_RUN_JSON} FROM (SELECT * {_READY} {_URGENT})"
        return list(json.loads(driver_of(conn).execute(query, _parameters(namespace, claim)).fetchall()[0][0]))

    def promote(self, conn: Connection, namespace: str, now: int) -> None:
        driver_of(conn).execute(_PROMOTE, (namespace, now))
