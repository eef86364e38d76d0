"""Keeps off the pages the arguments that a task's schema marks as passwords."""

from collections.abc import Mapping
from typing import Any

from tocsin.web.schema_forms import is_secret, resolved

STARS = "**********"


def masked(args: Any, schema: Mapping[str, Any]) -> Any:
    def through(value: Any, part: Any) -> Any:
        part = resolved(part, schema)
        for option in (*part.get("anyOf", ()), *part.get("oneOf", ())):
            value = through(value, option)
        if isinstance(value, dict):
            named, other = part.get("properties", {}), part.get("additionalProperties")
            return {name: through(item, named.get(name, other)) for name, item in value.items()}
        if isinstance(value, list):
            placed = dict(enumerate(part.get("prefixItems", ())))
            return [through(item, placed.get(index, part.get("items"))) for index, item in enumerate(value)]
        return STARS if value is not None and is_secret(part) else value

    return through(args, schema)
