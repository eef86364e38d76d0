"""Keeps the arguments that a task's schema marks as passwords off the pages, and from readers of the API."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tocsin._util.schemas import holds_secret
from tocsin._util.secrets import masked
from tocsin.model.records import Job, Run
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.web.access import Visitor

Record = TypeVar("Record", Job, Run)


def starred(app: Scheduler, records: Sequence[Record]) -> list[Record]:
    schemas = Queries(app).schemas({record.task for record in records})
    with_secrets = {task for task, schema in schemas.items() if holds_secret(schema)}
    return [
        replace(record, args=masked(record.args, schemas[record.task])) if record.task in with_secrets else record
        for record in records
    ]


def visible_to(who: Visitor, app: Scheduler, *records: Record) -> Sequence[Record]:
    """Whoever may send a job back with one field changed needs its true arguments."""
    return starred(app, records) if who.role == "reader" else records
