"""Keeps the arguments that a task's schema marks as passwords off the pages, and from readers of the API."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

from tocsin._util.schemas import STARS, holds_secret
from tocsin._util.secrets import masked, masked_at
from tocsin.model.records import Job, Run
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.web.access import Visitor

Record = TypeVar("Record", Job, Run)


def starred(app: Scheduler, records: Sequence[Record]) -> list[Record]:
    """An argument that any version of its task has had as a secret stays one."""
    queries = Queries(app)
    schemas, earlier = queries.schemas({record.task for record in records}), queries.secret_paths()
    with_secrets = {task for task, schema in schemas.items() if holds_secret(schema)} | earlier.keys()

    def hidden(record: Record) -> Record:
        def mask(args: Any) -> Any:
            return reduce(masked_at, earlier.get(record.task, ()), masked(args, schemas.get(record.task, {})))

        def within(keys: dict[str, Any]) -> dict[str, Any]:
            return keys | {"args": mask(keys["args"])} if "args" in keys else keys

        if isinstance(record, Job):
            overrides = [replace(o, changes=within(o.changes), declared=within(o.declared)) for o in record.overrides]
            record = replace(record, overrides=overrides)
        return replace(record, args=mask(record.args))

    records = [replace(record, args=_without_log(record.args)) if record.args else record for record in records]
    return [hidden(record) if record.task in with_secrets else record for record in records]


def _without_log(args: dict[str, Any]) -> dict[str, Any]:
    """An alert may hold the end of a handler's log, which only operators read. It is the first argument, or all."""
    if args.get("output") and args.keys() >= {"event", "run_id"}:
        return args | {"output": STARS}
    name, first = next(iter(args.items()))
    return args | {name: _without_log(first)} if isinstance(first, dict) and "run_id" in first else args


def visible_to(who: Visitor, app: Scheduler, *records: Record) -> Sequence[Record]:
    """Whoever may send a job back with one field changed needs its true arguments."""
    return starred(app, records) if who.role == "reader" else records
