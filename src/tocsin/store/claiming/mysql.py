"""Claims on MySQL and MariaDB, where an UPDATE neither returns rows nor skips locked ones."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from sqlalchemy import Connection

from tocsin.store.claiming import base
from tocsin.store.claiming.base import Claim, Claiming, Head, Success
from tocsin.store.dialects.batches import Values
from tocsin.store.dialects.sql import execute_raw

_BY_ID = "tocsin_queue FORCE INDEX (PRIMARY)"
_OF_TASK = f"FROM tocsin_queue FORCE INDEX (tocsin_queue_task) WHERE {base.READY_IN_QUEUE}"
_IN_ORDER = f"FROM tocsin_queue FORCE INDEX (tocsin_queue_next) WHERE {base.READY_IN_QUEUE} AND task IN :tasks"
# MariaDB turns a list of a thousand into a join, which may read and lock the whole table.
_LONGEST_LIST = 900
_T = TypeVar("_T")


def _fetch(conn: Connection, statement: str, parameters: Mapping[str, object]) -> list[Values]:
    return list(execute_raw(conn, statement, parameters).fetchall())


def short_lists(items: Sequence[_T]) -> Iterator[tuple[_T, ...]]:
    return (tuple(items[start : start + _LONGEST_LIST]) for start in range(0, len(items), _LONGEST_LIST))


class MySQLClaiming(Claiming):
    needs_transaction = True

    def heads(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        return _fetch(conn, base.heads_sql("FORCE INDEX (tocsin_queue_next)"), claim._asdict())

    def most_urgent(self, conn: Connection, claim: Claim, condition: str = "") -> Sequence[Values]:
        given, ending = claim._asdict(), f"{condition} {base.URGENT_FIRST} LIMIT :limit"
        if not claim.by_task:
            return _fetch(conn, f"SELECT {base.HEAD_COLUMNS} {_IN_ORDER} {ending}", given)
        found, rest = list[Values](), claim.tasks
        # One index probe for each task that has ready runs, where GROUP BY would read them all.
        probe = f"SELECT task {_OF_TASK} AND task >= :start ORDER BY task LIMIT 1"
        while rest and (first := _fetch(conn, probe, given | {"start": rest[0]})):
            if (task := first[0][0]) in rest:
                found += _fetch(
                    conn, f"SELECT {base.HEAD_COLUMNS} {_OF_TASK} AND task = :task {ending}", given | {"task": task}
                )
            rest = rest[bisect_right(rest, task, lo=1) :]
        return sorted(found, key=tuple)[: claim.limit]

    def claim(self, conn: Connection, claim: Claim) -> Sequence[Values]:
        if claim.promoting:
            self.promote(conn, claim.namespace, claim.due_by)
        given, source = claim._asdict(), _IN_ORDER
        if not _fetch(conn, f"SELECT 1 FROM DUAL WHERE {base.not_paused('IN :tasks')}", given):
            return []
        if claim.by_task:  # twice as many, as another worker may hold some
            wider = claim._replace(limit=min(2 * claim.limit, _LONGEST_LIST))
            given["ids"] = tuple(Head(*row).id for row in self.most_urgent(conn, wider, "AND bucket IS NULL")) or (0,)
            source = f"FROM {_BY_ID} WHERE id IN :ids AND {base.READY_IN_QUEUE}"
        chosen = f"SELECT id {source} AND bucket IS NULL {base.URGENT_FIRST} LIMIT :limit FOR UPDATE SKIP LOCKED"
        taken: list[Values] = []
        for ids in short_lists([id for (id,) in _fetch(conn, chosen, given)]):
            execute_raw(conn, f"UPDATE {_BY_ID} SET {base.CLAIMED} WHERE id IN :ids", given | {"ids": ids})
            taken += _fetch(conn, f"SELECT {base.RUN_COLUMNS} FROM {_BY_ID} WHERE id IN :ids", {"ids": ids})
        return taken

    def promote(self, conn: Connection, namespace: str, now: int, *, newest: bool = False) -> None:
        due = f"""SELECT id FROM tocsin_queue FORCE INDEX (tocsin_queue_timed)
            WHERE namespace = :namespace AND state = 'timed' AND queue_at <= :now
            {base.PROMOTED[newest]} FOR UPDATE SKIP LOCKED"""
        for ids in short_lists([id for (id,) in _fetch(conn, due, {"namespace": namespace, "now": now})]):
            execute_raw(conn, f"UPDATE {_BY_ID} SET state = 'ready' WHERE id IN :ids", {"ids": ids})

    def succeed(self, conn: Connection, successes: Sequence[Success], *, archive: bool) -> int:
        return sum(self._succeed(conn, piece, archive) for piece in short_lists(successes))

    def _succeed(self, conn: Connection, successes: Sequence[Success], archive: bool) -> int:
        lock = f"SELECT id, token FROM {_BY_ID} WHERE id IN :ids AND {base.UNDISTURBED} FOR UPDATE SKIP LOCKED"
        claims = set(map(tuple, _fetch(conn, lock, {"ids": tuple(success.id for success in successes)})))
        if not (ours := [success for success in successes if success[:2] in claims]):
            return 0
        ids = ", ".join(str(success.id) for success in ours)
        finished_at = f"GREATEST(CASE id {' '.join(f'WHEN {s.id} THEN {s.finished_at}' for s in ours)} END, started_at)"
        results = {success.id: success.result for success in ours if success.result is not None}
        result = f"CASE id {' '.join(f'WHEN {id} THEN %s' for id in results)} END" if results else "NULL"
        if archive:
            statement = f"""INSERT INTO tocsin_history ({base.CARRIED}, state, missed, finished_at, result)
                SELECT {base.CARRIED}, 'succeeded', 0, {finished_at}, {result} FROM {_BY_ID} WHERE id IN ({ids})"""
        else:
            changes = f"{base.SUCCEEDED_IN_QUEUE}, finished_at = {finished_at}, result = {result}"
            statement = f"UPDATE {_BY_ID} SET {changes} WHERE id IN ({ids})"
        conn.exec_driver_sql(statement, tuple(results.values()))
        if archive:
            conn.exec_driver_sql(f"DELETE tocsin_queue FROM {_BY_ID} WHERE id IN ({ids})")
        return len(ours)
