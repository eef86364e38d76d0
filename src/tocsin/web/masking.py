"""Keeps the arguments that a task's schema marks as passwords off the pages, and from readers of the API."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tocsin._util.schemas import SECRET, STARS, holds_secret, is_secret
from tocsin.model.records import Job, Run
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.web.access import Visitor
from tocsin.web.schema_forms import resolved

Record = TypeVar("Record", Job, Run)


def starred(app: Scheduler, records: Sequence[Record]) -> list[Record]:
    schemas = Queries(app).schemas({record.task for record in records})
    with_secrets = {task for task, schema in schemas.items() if holds_secret(schema)}
    return [
        replace(record, args=_masked(record.args, schemas[record.task])) if record.task in with_secrets else record
        for record in records
    ]


def visible_to(who: Visitor, app: Scheduler, *records: Record) -> Sequence[Record]:
    """Whoever may send a job back with one field changed needs its true arguments."""
    return starred(app, records) if who.role == "reader" else records


def _masked(args: Any, schema: Mapping[str, Any]) -> Any:
    def through(value: Any, part: Any) -> Any:
        part = resolved(part, schema)
        for option in (*part.get("anyOf", ()), *part.get("oneOf", ())):
            value = through(value, option)
        if value is not None and (is_secret(part) or "contentSchema" in part):
            return STARS
        if isinstance(value, dict):
            named, other = part.get("properties", {}), part.get("additionalProperties")
            if (named or "patternProperties" in part) and not isinstance(other, dict):
                other = SECRET  # for what the schema does not account for, such as a field under another of its names
            return {name: through(item, named.get(name, other)) for name, item in value.items()}
        if isinstance(value, list):
            placed = dict(enumerate(part.get("prefixItems", ())))
            return [through(item, placed.get(index, part.get("items"))) for index, item in enumerate(value)]
        return value

    return through(args, schema)
