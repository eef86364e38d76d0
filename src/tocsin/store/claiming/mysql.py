"""Claims on MySQL and MariaDB. An UPDATE returns no rows there, so each takes a transaction."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from tocsin.store.claiming.base import PROMOTED_AT_ONCE, RUN_COLUMNS, Claim, Claiming, claimable
from tocsin.store.dialects.batches import Values

_READY = f"""FROM tocsin_queue FORCE INDEX (tocsin_queue_ready)
    WHERE namespace = %(namespace)s AND {claimable("%(owner)s", "%(due_by)s")}"""
_URGENT = "ORDER BY niceness, queue_at, id LIMIT %(limit)s"
_FIRST_TASK = f"SELECT task {_READY} AND task >= %(start)s ORDER BY task LIMIT 1"
_TASKS_ONE_BY_ONE = 20


class MySQLClaiming(Claiming):
    def ready(self, conn: Connection, namespace: str, claim: Claim) -> list[Values]:
        def run(statement: str, **more: object) -> Sequence[Any]:
            return conn.exec_driver_sql(statement, claim._asdict() | {"namespace": namespace} | more).all()

        # One index probe for each task that has ready runs, where GROUP BY would read them all.
        tasks: list[str] = []
        rest = claim.tasks
        while rest and len(tasks) <= _TASKS_ONE_BY_ONE and (found := run(_FIRST_TASK, start=rest[0])):
            [(first,)] = found
            tasks += [first] * (first in rest)
            rest = rest[bisect_right(rest, first, lo=1) :]
        if len(tasks) <= _TASKS_ONE_BY_ONE:
            one = f"SELECT {RUN_COLUMNS} {_READY} AND task = %(task)s {_URGENT} FOR UPDATE SKIP LOCKED"
            return [row for task in tasks for row in run(one, task=task)]
        # A locking read that has to sort would lock every row it sorts, so choose first and lock afterwards.
        ids = tuple(id for (id,) in run(f"SELECT id {_READY} AND task IN %(tasks)s {_URGENT}"))
        chosen = f"SELECT {RUN_COLUMNS} {_READY.replace('tocsin_queue_ready', 'PRIMARY')} AND id IN %(ids)s"
        return list(run(f"{chosen} FOR UPDATE SKIP LOCKED", ids=ids)) if ids else []

    def promote(self, conn: Connection, namespace: str, now: int) -> None:
        due = conn.exec_driver_sql(
            "SELECT id FROM tocsin_queue FORCE INDEX (tocsin_queue_timed) "
            "WHERE namespace = %s AND state = 'timed' AND queue_at <= %s "
            f"ORDER BY queue_at LIMIT {PROMOTED_AT_ONCE} FOR UPDATE SKIP LOCKED",
            (namespace, now),
        )
        if ids := tuple(due.scalars()):
            conn.exec_driver_sql("UPDATE tocsin_queue FORCE INDEX (PRIMARY) SET state = 'ready' WHERE id IN %s", (ids,))
