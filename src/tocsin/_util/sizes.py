"""The size limits, and the checks that turn names and values into storable text."""

import dataclasses
import json
import re
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tocsin.errors import BadInput, TooLarge, short_repr

_COLOR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def _as_json(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return to_jsonable_python(value)
    raise TypeError(f"it holds {short_repr(value)}, a {type(value).__name__}")


encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_json).encode


def one_line(text: object) -> str:
    """Text from anywhere as a short line that every database accepts."""
    return _UNSTORABLE.sub(" ", _COLOR_CODE.sub("", str(text)[:1000]))


def is_name(value: object) -> bool:
    # MySQL ignores trailing blanks when it compares, so a name may have none.
    return isinstance(value, str) and value != "" and value == value.strip() and not _UNSTORABLE.search(value)


DEEPEST = 190  # pydantic reads no deeper JSON
LONGEST_NAME = 255  # the width of MySQL's columns


@dataclasses.dataclass(frozen=True)
class Sizes:
    max_payload: int = 256 * 1024
    max_depth: int = 64
    max_name: int = 200
    max_runs: int = 100_000

    def name(self, value: object, what: str) -> str:
        if isinstance(value, str) and len(value) > self.max_name:
            raise TooLarge(f"{what} {short_repr(value)} is longer than max_name, {self.max_name} characters")
        if not is_name(value):
            raise BadInput(f"bad {what} {short_repr(value)}: give text with no control characters or blanks around it")
        return str(value)

    def json(self, value: object, what: str, *, per_element: bool = False) -> str:
        """`value` as JSON text. With `per_element`, the limits apply to each element of a list."""
        if per_element and isinstance(value, list | tuple):
            self.runs(len(value), what)
            return f"[{','.join(self.json(item, f'element {i} of {what}') for i, item in enumerate(value))}]"
        try:
            text = encode(value)
            size = len(text) if text.isascii() else len(text.encode())
        except RecursionError:
            raise self.too_deep(what) from None
        except (TypeError, ValueError) as error:
            raise BadInput(f"{what} is not JSON: {error}") from None
        if size > self.max_payload:
            raise TooLarge(f"{what} takes {size:,} bytes, over max_payload ({self.max_payload:,} bytes)")
        if text.count("[") + text.count("{") > self.max_depth and _depth(json.loads(text)) > self.max_depth:
            raise self.too_deep(what)
        return text

    def runs(self, count: int, what: str) -> None:
        if count > self.max_runs:
            raise TooLarge(f"{what} would make {count:,} runs, over max_runs ({self.max_runs:,})")

    def too_deep(self, what: str) -> TooLarge:
        return TooLarge(f"{what} is nested deeper than max_depth ({self.max_depth})")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth
