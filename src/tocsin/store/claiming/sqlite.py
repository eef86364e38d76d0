"""Claims on SQLite."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

from sqlalchemy import Connection

from tocsin.model.rows import dumps
from tocsin.store.claiming import base
from tocsin.store.claiming.base import Claim, Claiming, Success
from tocsin.store.dialects.batches import Values, batches
from tocsin.store.dialects.sql import driver_of

_AMONG_TASKS = "IN (SELECT value FROM json_each(:tasks))"
_PROMOTE = """UPDATE tocsin_queue SET state = 'ready' WHERE id IN (
    SELECT id FROM tocsin_queue INDEXED BY tocsin_queue_timed
    WHERE namespace = ? AND state = 'timed' AND queue_at <= ? {})"""
_GIVEN = f"q.id = json_extract(value, '$[0]') AND token = json_extract(value, '$[1]') AND {base.UNDISTURBED}"
_FINISHED_AT, _RESULT = "max(json_extract(value, '$[2]'), started_at)", "json_extract(value, '$[3]')"
# A trigger on the history deletes each row from the queue, which keeps this to one statement.
_ARCHIVE = f"""INSERT INTO tocsin_history ({base.CARRIED}, state, missed, finished_at, result)
    SELECT q.{base.CARRIED.replace(", ", ", q.")}, 'succeeded', 0, {_FINISHED_AT}, {_RESULT}
    FROM json_each(?) CROSS JOIN tocsin_queue AS q ON {_GIVEN}"""
_MARK = f"""UPDATE tocsin_queue AS q SET {base.SUCCEEDED_IN_QUEUE}, finished_at = {_FINISHED_AT}, result = {_RESULT}
    FROM json_each(?) WHERE {_GIVEN}"""

_tasks_json = lru_cache(maxsize=64)(dumps)


def _urgent(columns: str, by_task: bool, condition: str = "") -> str:
    return f"""SELECT {columns} FROM tocsin_queue INDEXED BY tocsin_queue_{"task" if by_task else "next"}
        WHERE {base.READY_IN_QUEUE} AND task {_AMONG_TASKS} {condition} {base.URGENT_FIRST} LIMIT :limit"""


def _fetch(conn: Connection, columns: str, query: str, parameters: Mapping[str, object]) -> list[Values]:
    """As one JSON value, since the driver gives up the GIL at every row."""
    whole = f"SELECT json_group_array(json_array({columns})) FROM ({query})"
    return list(json.loads(driver_of(conn).execute(whole, parameters).fetchall()[0][0]))


def _parameters(claim: Claim) -> dict[str, object]:
    return claim._asdict() | {"tasks": _tasks_json(claim.tasks)}


class SQLiteClaiming(Claiming):
    def heads(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        return _fetch(conn, base.HEAD_COLUMNS, base.heads_sql("INDEXED BY tocsin_queue_next"), claim._asdict())

    def most_urgent(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        return _fetch(conn, base.HEAD_COLUMNS, _urgent(base.HEAD_COLUMNS, claim.by_task), _parameters(claim))

    def claim(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        if claim.promoting:
            self.promote(conn, claim.namespace, claim.due_by)
        chosen = _urgent("id", claim.by_task, f"AND bucket IS NULL AND {base.not_paused(_AMONG_TASKS)}")
        parameters = _parameters(claim)
        driver_of(conn).execute(f"UPDATE tocsin_queue SET {base.CLAIMED} WHERE id IN ({chosen})", parameters)
        # Not RETURNING, which would hold the write lock until Python had fetched the last row.
        return _fetch(
            conn, base.RUN_COLUMNS, "SELECT * FROM tocsin_queue WHERE owner = :owner AND token = :token", parameters
        )

    def promote(self, conn: Connection, namespace: str, now: int, *, newest: bool = False) -> None:
        raw = driver_of(conn)
        raw.execute("PRAGMA synchronous = NORMAL")  # if this is lost it is simply done again, so skip the wait
        try:
            raw.execute(_PROMOTE.format(base.PROMOTED[newest]), (namespace, now))
        finally:
            raw.execute("PRAGMA synchronous = FULL")

    def succeed(self, conn: Connection, successes: Sequence[Success], *, archive: bool) -> int:
        statement = _ARCHIVE if archive else _MARK
        return sum(driver_of(conn).execute(statement, (document,)).rowcount for _, document in batches(successes))

    def move_to_history(self, conn: Connection, ids: Sequence[int]) -> None:
        driver_of(conn).execute(f"{base.COPY_TO_HISTORY} WHERE id IN (SELECT value FROM json_each(?))", (dumps(ids),))
