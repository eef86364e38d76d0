"""From a JSON Schema to the fields of a form, and from what was typed in them back to JSON values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from tocsin._util.schemas import DECIMAL, is_secret, resolved
from tocsin.errors import BadArguments, short_repr

MORE = "more"  # the field for the names that a schema allows but does not list
_HINTS = {"string": "text", "integer": "whole number", "array": "JSON list", "object": "JSON object"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: str  # a JSON Schema type, "choice", "any", or "json" where several types are allowed
    required: bool
    hint: str
    description: str
    prefilled: str
    choices: dict[str, str]  # labels by JSON text
    secret: bool

    @property
    def key(self) -> str:
        return f"value.{self.name}"

    def read(self, text: str) -> Any:
        if self.kind == "string":
            return text
        try:
            return _parse(text)
        except ValueError as error:
            if self.kind == "any":
                return text
            cause = f"give a {self.hint}" if self.kind in ("integer", "number") else f"it is not JSON: {error}"
            raise BadArguments(f"bad {self.name} {short_repr(text)}: {cause}") from None


def fields_of(schema: Mapping[str, Any]) -> list[Field]:
    examples = next((example for example in schema.get("examples", ()) if isinstance(example, dict)), {})
    return [
        _field(name, resolved(part, schema), name in schema.get("required", ()), examples, schema)
        for name, part in schema.get("properties", {}).items()
    ]


def takes_more(schema: Mapping[str, Any]) -> bool:
    return schema.get("additionalProperties", False) is not False


def read_values(schema: Mapping[str, Any], form: Mapping[str, str]) -> dict[str, Any]:
    """A field left blank is left out, so that its default applies."""
    try:
        values = _parse(form.get(MORE, "").strip() or "{}")
    except ValueError as error:
        raise BadArguments(f"the other arguments are not JSON: {error}") from None
    if not isinstance(values, dict):
        raise BadArguments(f"bad other arguments {short_repr(values)}: give a JSON object")
    filled = (field for field in fields_of(schema) if form.get(field.key, "").strip())
    return values | {field.name: field.read(form[field.key]) for field in filled}


def _parse(text: str) -> Any:
    return from_json(text.removeprefix("\ufeff").encode(), allow_inf_nan=False)


def _example(part: Mapping[str, Any]) -> Any:
    return None if is_secret(part) else next(iter(part.get("examples", ())), part.get("default"))


def _field(
    name: str, part: Mapping[str, Any], required: bool, examples: Mapping[str, Any], schema: Mapping[str, Any]
) -> Field:
    choices = part.get("enum") or ([True, False] if part.get("type") == "boolean" else [])
    kind = "choice" if choices else part.get("type", "json" if "oneOf" in part else "any")
    kind = kind if isinstance(kind, str) else "json"
    hint = _HINTS.get(kind) or {"number": "number", "json": "JSON", "any": "JSON, or else text"}.get(kind, "")
    if DECIMAL in part:
        kind, hint = "string", "number"  # a float would round it
    secret = is_secret(part)
    value = None if secret else examples.get(name, _example(part))
    if value is None and required and part.get("properties"):
        value = {key: _example(resolved(inner, schema)) for key, inner in part["properties"].items()}
    plain = isinstance(value, str) and kind == "string"
    return Field(
        name=name,
        kind=kind,
        required=required,
        hint=part.get("format", hint),
        description=part.get("description", ""),
        prefilled="" if value is None else str(value) if plain else _text(value),
        choices={_text(choice): choice if isinstance(choice, str) else _text(choice) for choice in choices},
        secret=secret,
    )


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
