"""The outline of a TOML file, and `${VAR}` in its values."""

import os
import re
import tomllib
from typing import Any

from tocsin.config.document import Document, Entry
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.model.policy import check_pool
from tocsin.model.settings import Settings

_TOP_KEYS = {*Settings.model_fields, "jobs", "limits", "pools"}
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(\w+)\})?")

# What a web page or a word processor puts in, and an editor shows much like the real thing.
_LOOKALIKES = {"\xa0": "a no-break space", "\u201c": "curly quotes", "\u2018": "curly quotes"}


def parse_toml(text: str, file: str) -> Document:
    """A fault outside the jobs refuses the whole file: to go on without a setting could mean another store."""
    try:
        top = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise BadInput(f"{file} is not valid TOML: {cause}{_lookalike(text, str(error))}") from None
    for key in top:
        if key not in _TOP_KEYS:
            raise BadInput(f"{file}: {unknown('key', key, _TOP_KEYS)}")
    jobs, limits = top.pop("jobs", {}), top.pop("limits", {})
    if not isinstance(jobs, dict):
        raise BadInput(f"{file}: write each job as a table of its own, [jobs.NAME]")
    if not isinstance(limits, dict) or not all(isinstance(table, dict) for table in limits.values()):
        raise BadInput(f"{file}: write each set of limits as a table of its own, [limits.NAME]")
    pools = _read_pools(top.pop("pools", {}), file)
    return Document(file, top, limits, [Entry(name, table, file) for name, table in jobs.items()], pools=pools)


def _read_pools(pools: object, file: str) -> dict[str, str]:
    if not isinstance(pools, dict) or not all(isinstance(table, dict) for table in pools.values()):
        raise BadInput(f"{file}: write each pool as a table of its own, [pools.NAME]")
    try:
        return {name: check_pool(name, table) for name, table in pools.items()}
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None


def _lookalike(text: str, error: str) -> str:
    place = re.search(r"at line (\d+), column", error)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    return next((f"; that line has {name}" for character, name in _LOOKALIKES.items() if character in line), "")


def expand(value: Any, key: str) -> Any:
    """`value` with each `${VAR}` read from the environment, also in a list or a table. `$${` is a plain `${`."""

    def read(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if match[1] is None:
            raise BadInput(f"{key} has a '${{' that is no ${{NAME}}: write '$${{' for the characters themselves")
        if match[1] not in os.environ:
            raise BadInput(f"{key} needs the variable {short_repr(match[1])}, which is not set")
        return os.environ[match[1]]

    if isinstance(value, list):
        return [expand(item, key) for item in value]
    if isinstance(value, dict):
        return {name: expand(item, key) for name, item in value.items()}
    return _VARIABLE.sub(read, value) if isinstance(value, str) else value
