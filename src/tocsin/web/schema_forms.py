"""From a JSON Schema to the fields of a form, and from what they hold back to JSON values.

What a field shows is what is sent. Where its text alone cannot say that, as for none, a *mode* is chosen beside it.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tocsin._util.schemas import DECIMAL, NULL, STARS, holds_secret, mismatch, resolved
from tocsin._util.secrets import secret_paths
from tocsin.errors import BadInput
from tocsin.web import typed_values
from tocsin.web.typed_values import as_json, takes_more

SECRET = "secret."  # starts the name of a control whose text is never sent back to the browser
MORE = "more"  # the control for the names that a schema allows but does not list
_DEEPEST = 3  # a model that lies deeper, or holds itself, is typed as JSON
_ABSENT: Any = object()
_FIXED = {"yes": True, "no": False, "none": None, "empty": "", "default": _ABSENT}
_READERS: dict[str, Callable[[str], Any]] = {
    "word": str,
    "integer": typed_values.integer,
    "number": typed_values.number,
    "decimal": typed_values.decimal,
    **typed_values.FORMATS,
}
_LABELS = {
    "": "choose…",
    "lines": "several lines",
    "integer": "whole number",
    "decimal": "number",
    "date-time": "no zone",
    "duration": "such as 10m",
    "json": "JSON",
    "group": "as below",
    "default": "its default",
    "keep": "unchanged",
}


class Field:
    """`value` is what it starts with, and `shown` the same with its secrets starred."""

    def __init__(
        self, fields: "Fields", path: tuple[str, ...], raw: Any, required: bool, value: Any, shown: Any
    ) -> None:
        self._fields, self._part = fields, resolved(raw, fields.schema)
        part, whole = self._part, {"$defs": fields.schema.get("$defs", {})} | (raw if isinstance(raw, dict) else {})
        self.name, self.path, self.description = path[-1], ".".join(path), part.get("description", "")
        self.kind = _kind(part, len(path))
        secrets = secret_paths(whole) if fields.has_secrets else []
        hides = bool(secrets) or (shown is not _ABSENT and STARS in as_json(shown))
        if self.kind == "group" and (shown == STARS or [] in secrets):
            self.kind = "json"
        self.is_secret = hides and self.kind != "group"
        is_stored, self._is_default = fields.is_stored and value is not _ABSENT, False
        if not is_stored:
            offered = [] if self.is_secret else [value, *part.get("examples", ())]
            value = shown = next((each for each in offered if _can_send(each, whole)), _ABSENT)
            default = part.get("default", _ABSENT)
            if value is _ABSENT and (default is None or not self.is_secret) and _can_send(default, whole):
                value, shown, self._is_default = default, default, True
        self._value = value
        self.children = fields.within(path, part, value, shown) if self.kind == "group" else []
        self.choices = {as_json(each): _choice_label(each) for each in _choices(part)}
        if self.is_secret and self.choices:
            self.kind, self.choices = "text" if part.get("type") == "string" else "json", {}
        self.modes = self._modes(NULL in whole.get("anyOf", ()))
        self.typed_as = next(iter(self.modes))  # the mode that typing chooses
        self.mode, self.text = self._start(required)
        if self.mode not in self.modes:
            self.modes = {self.mode: _LABELS.get(self.mode, self.mode)} | self.modes
        self.key, self.mode_key = f"{SECRET if self.is_secret else 'value.'}{self.path}", f"as.{self.path}"

    def _modes(self, is_nullable: bool) -> dict[str, str]:
        part = self._part
        if self.kind == "choice":
            return self.choices | ({"null": "none"} if is_nullable else {})
        if self.kind == "any":
            return {mode: _LABELS.get(mode, mode) for mode in ("", "yes", "no", "number", "text", "json", "none")}
        names = {"text": ["text", *(() if self.is_secret else ["lines"]), "empty"], "date-time": ["zoned", "date-time"]}
        own = {"zoned": f"in {self._fields.zone}", "word": part.get("format", "text").replace("password", "text")}
        own["json"] = {"array": "JSON list", "object": "JSON object"}.get(str(part.get("type")), "JSON")
        modes = [*names.get(self.kind, [self.kind]), *(["none"] if is_nullable else [])]
        return {mode: (_LABELS | own).get(mode, mode) for mode in modes}

    def _start(self, required: bool) -> tuple[str, str]:
        """The mode and the text that stand for its value."""
        value, kind = self._value, self.kind
        if value is _ABSENT:
            return ("" if kind == "choice" else self.typed_as) if required else "default", ""
        if kind == "choice":
            return as_json(value), ""
        if value is None or self.is_secret:
            return "none" if value is None else "keep", ""
        if kind == "any" and isinstance(value, bool):
            return "yes" if value else "no", ""
        if kind == "any":
            kind = "text" if isinstance(value, str) else "number" if isinstance(value, int | float) else "json"
        if kind in ("group", "json") or not isinstance(value, str):
            return "zoned" if kind == "date-time" else kind, "" if kind == "group" else as_json(value)
        if kind in typed_values.FORMATS:
            has_zone = kind == "date-time" and any(mark in value[10:] for mark in "Z+-")
            return "zoned" if has_zone else kind, typed_values.as_typed(value, kind, self._fields.zone)
        return kind, value.replace("\r\n", "\n").replace("\r", "\n")

    def controls(self) -> Iterator[tuple[str, str]]:
        """The name of each, and what it starts with."""
        yield from ((self.key, self.text), (self.mode_key, self.mode))
        for child in self.children:
            yield from child.controls()

    def is_touched(self, form: Mapping[str, str]) -> bool:
        return any(form.get(name, start) != start for name, start in self.controls())

    def read(self, form: Mapping[str, str]) -> Any:
        if not self.is_touched(form) and self._value is not _ABSENT:
            return _ABSENT if self._is_default and not self._fields.with_defaults else self._value
        mode, text = form.get(self.mode_key, self.mode), form.get(self.key, self.text)
        if mode == self.mode and mode in (*_FIXED, "keep") and self.is_touched(form):
            mode = self.typed_as  # something was typed, and no script has changed the mode to suit
        if mode not in self.modes or not mode:
            choices = ", ".join(label for name, label in self.modes.items() if name)
            raise BadInput(f"{self.path}: choose one of {choices}")
        if mode in (*_FIXED, "keep"):
            return _FIXED.get(mode, self._value)
        if self.kind == "choice":
            return json.loads(mode)
        if mode == "group":
            return _read_all(self.children, form)
        if mode in ("text", "lines"):
            if not text and not self.text and self.kind == "text" and (mode == self.mode or self.is_secret):
                raise BadInput(f"{self.path} is blank: type it, or choose “empty” beside it")
            return text
        if not text.strip() and "none" in self.modes and self.kind != "any":
            return None
        own: dict[str, Callable[[str], Any]] = {
            "zoned": lambda text: typed_values.instant(text, self._fields.zone).isoformat(),
            "json": partial(typed_values.document, part=self._part, schema=self._fields.schema),
        }
        return typed_values.read((_READERS | own)[mode], text, self.path, is_secret=self.is_secret)


class Fields:
    """The fields for a schema. They start with its examples and defaults, or with what is `stored`, `shown` starred.

    A task fills in its own defaults, which JSON may not do justice to, so they are sent only `with_defaults`.
    """

    def __init__(
        self,
        schema: Mapping[str, Any],
        zone: str,
        stored: Mapping[str, Any] | None = None,
        shown: Mapping[str, Any] | None = None,
        *,
        with_defaults: bool = False,
    ) -> None:
        self.schema, self.zone, self.with_defaults, self.is_stored = schema, zone, with_defaults, stored is not None
        self.has_secrets = holds_secret(schema)
        if stored is None:
            stored = shown = next((each for each in schema.get("examples", ()) if isinstance(each, dict)), {})
        self.listed = self.within((), schema, stored, shown)
        self._more = {name: value for name, value in (shown or {}).items() if name not in schema.get("properties", {})}
        self.more = (as_json(self._more) if self._more else "") if takes_more(schema) else None

    def within(self, path: tuple[str, ...], part: Mapping[str, Any], values: Any, shown: Any) -> list[Field]:
        starts = [each if isinstance(each, Mapping) else {} for each in (values, shown)]
        return [
            Field(self, (*path, name), raw, name in part.get("required", ()), *(s.get(name, _ABSENT) for s in starts))
            for name, raw in part.get("properties", {}).items()
        ]

    def controls(self) -> dict[str, str]:
        return {name: text for field in self.listed for name, text in field.controls()} | {MORE: self.more or ""}

    def read(self, form: Mapping[str, str]) -> dict[str, Any]:
        return self._read_more(form) | _read_all(self.listed, form)

    def read_changes(self, form: Mapping[str, str]) -> dict[str, Any]:
        more = self._read_more(form)
        for name in self._more.keys() - more.keys():
            raise BadInput(f"the argument {name!r} can be changed here, but not taken away")
        changed = {name: value for name, value in more.items() if value != self._more.get(name, _ABSENT)}
        return changed | _read_all([field for field in self.listed if field.is_touched(form)], form)

    def _read_more(self, form: Mapping[str, str]) -> dict[str, Any]:
        reader = partial(typed_values.document, part=self.schema, schema=self.schema)
        values = typed_values.read(reader, form.get(MORE, self.more or "").strip() or "{}", "other arguments")
        if not isinstance(values, dict):
            raise BadInput('bad other arguments: give a JSON object, such as {"name": "value"}')
        return values


def _read_all(fields: list[Field], form: Mapping[str, str]) -> dict[str, Any]:
    return {field.name: value for field in fields if (value := field.read(form)) is not _ABSENT}


def _choices(part: Mapping[str, Any]) -> list[Any]:
    if "const" in part:
        return [part["const"]]
    return list(part.get("enum") or ([True, False] if part.get("type") == "boolean" else []))


def _choice_label(choice: Any) -> str:
    if choice is None or isinstance(choice, bool):
        return {None: "none", True: "yes", False: "no"}[choice]
    return choice if isinstance(choice, str) else as_json(choice)


def _kind(part: Mapping[str, Any], depth: int) -> str:
    kind = part.get("type")
    if _choices(part):
        return "choice"
    if DECIMAL in part:
        return "decimal"
    if kind == "string" and part.get("format") in typed_values.FORMATS:
        return str(part["format"])
    if kind == "string":  # blanks around a word with a format, such as a UUID, are never meant
        return "word" if part.get("format", "password") != "password" or "pattern" in part else "text"
    if kind in ("integer", "number"):
        return str(kind)
    if part.get("properties") and not takes_more(part) and depth <= _DEEPEST:
        return "group"
    return "any" if kind is None and "oneOf" not in part else "json"


def _can_send(value: Any, part: Mapping[str, Any]) -> bool:
    """Not so a default such as infinity, one with starred secrets, or the `None` of `x: int = None`."""
    with suppress(TypeError, ValueError):
        return STARS not in json.dumps(value, allow_nan=False) and mismatch(value, part) is None
    return False
