"""Replaces known secrets with stars, in text that is about to be logged or stored."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from tocsin._util.schemas import SECRET, STARS, is_secret, resolved

MIN_LENGTH = 4  # a shorter value, such as "1" or "yes", is all over any text
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)([^\s/@]{1,500})@")
_UNFINISHED_URL = re.compile(r":(?:/|//[^\s/@]{0,700})?\Z")
Path = list[str | int | None]  # into a JSON value: names and places, where none stands for any

# Those of the whole process, such as a web token that it has made.
process_secrets: set[str] = set()


class Secrets:
    """The values to star, beside the web token and the password of any URL."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: list[str] = []
        self.add([*values, *process_secrets, os.environ.get("TOCSIN_WEB_TOKEN", "")])

    def add(self, values: Iterable[str]) -> None:
        """Each is also known as JSON and `repr` write it."""
        given = [value.strip() for value in values if len(value.strip()) >= MIN_LENGTH]
        forms = (
            (value, repr(value)[1:-1], json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
            for value in given
        )
        self._values = sorted(set(self._values).union(*forms), key=len, reverse=True)

    def star(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, STARS)
        return _URL_PASSWORD.sub(rf"\1{STARS}@", text) if "://" in text else text

    def star_so_far(self, text: str) -> tuple[str, str]:
        """For text that arrives in pieces: what can be shown, and the rest, which may be the start of a secret."""
        url = _UNFINISHED_URL.search(text, max(len(text) - 703, 0))
        cut = min([url.start() if url else len(text), *(_start_of_prefix(text, value) for value in self._values)])
        # A whole secret may end with the start of another, and must not be cut in two.
        cut = min((_start_across(text, value, cut) for value in self._values), default=cut)
        return self.star(text[:cut]), text[cut:]


def masked(args: Any, schema: Mapping[str, Any]) -> Any:
    """With stars for what the schema marks as a password."""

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


def secret_paths(schema: Mapping[str, Any]) -> list[Path]:
    """Where the schema has passwords. It stays meaningful when the schema has changed."""

    def within(part: Any, above: tuple[int, ...]) -> Iterator[Path]:
        if not isinstance(part, dict):
            return
        whole = resolved(part, schema)
        # A model that holds itself has no end of paths, so it counts as a whole.
        if is_secret(whole) or "contentSchema" in whole or id(part) in above:
            yield []
            return
        above = (*above, id(part))
        for option in (*whole.get("anyOf", ()), *whole.get("oneOf", ())):
            yield from within(option, above)
        unnamed = whole.get("items"), whole.get("additionalProperties"), *whole.get("patternProperties", {}).values()
        placed = (*whole.get("properties", {}).items(), *enumerate(whole.get("prefixItems", ())))
        for key, inner in (*placed, *((None, each) for each in unnamed)):
            yield from ([key, *path] for path in within(inner, above))

    return [*within(schema, ())]


def masked_at(value: Any, path: Path) -> Any:
    if not path:
        return value if value is None else STARS
    if isinstance(value, dict):
        return {key: masked_at(item, path[1:]) if path[0] in (None, key) else item for key, item in value.items()}
    if isinstance(value, list):
        return [masked_at(item, path[1:]) if path[0] in (None, at) else item for at, item in enumerate(value)]
    return value


def texts_starred(value: Any, shown: Any) -> Iterator[str]:
    """The texts in a JSON value that its `masked` form hides; with `STARS` for that form, all of them."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from texts_starred(value[key], STARS if shown == STARS else shown[key])
    elif isinstance(value, str) and shown == STARS:
        yield value


def passwords_in(*urls: str | None) -> Iterator[str]:
    for url in urls:
        if found := _URL_PASSWORD.search(url or ""):
            yield from (found[2], unquote(found[2]))


def _start_of_prefix(text: str, value: str) -> int:
    """Where the longest end of `text` begins that `value` could complete."""
    start = max(len(text) - len(value) + 1, 0)
    while (start := text.find(value[0], start)) >= 0:
        if value.startswith(text[start:]):
            return start
        start += 1
    return len(text)


def _start_across(text: str, value: str, cut: int) -> int:
    """Where an occurrence of `value` begins that `cut` lies inside, or else `cut`."""
    start = text.find(value, max(cut - len(value) + 1, 0), cut + len(value) - 1)
    return cut if start < 0 else start
