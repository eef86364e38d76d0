"""A task's arguments or a run's input, as they are typed on a command line."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

from tocsin.errors import BadInput, short_repr

Pairs = Annotated[
    list[str] | None, Argument(metavar="[NAME=VALUE]...", help="Each value is JSON, or text. One JSON object will do.")
]
Document = Annotated[
    str | None, Option("--args", metavar="JSON", help="The values as one JSON object; - reads standard input.")
]


def read_values(pairs: list[str] | None, document: str | None, schema: Mapping[str, Any]) -> dict[str, Any]:
    """`schema` tells which values are text, so that `zip=75001` can be."""
    values: dict[str, Any] = {}
    parts = [] if document is None else [_object(sys.stdin.buffer.read() if document == "-" else document)]
    parts += [_object(pair) if pair.lstrip().startswith("{") else _pair(pair, schema) for pair in pairs or ()]
    for part in parts:
        for name in part.keys() & values.keys():
            raise BadInput(f"the value {short_repr(name)} is given twice")
        values |= part
    return values


def _object(text: str | bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"bad JSON {short_repr(text)}: {error}") from None
    if not isinstance(value, dict):
        raise BadInput(f'bad values {short_repr(text)}: give a JSON object such as {{"name": "value"}}')
    return value


def _pair(pair: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    name, equals, text = pair.partition("=")
    if not equals or not (name := name.strip()):
        raise BadInput(f"bad value {short_repr(pair)}: write NAME=VALUE")
    field = schema.get("properties", {}).get(name, {})
    types = {option.get("type") for option in field.get("anyOf", [field]) if isinstance(option.get("type"), str)}
    if types - {"null"} == {"string"} and not (text == "null" and "null" in types):
        return {name: text}
    if "boolean" in types and text.strip().lower() in ("true", "false"):
        text = text.lower()
    try:
        return {name: json.loads(text, parse_constant=str)}
    except (ValueError, RecursionError):
        return {name: text}
