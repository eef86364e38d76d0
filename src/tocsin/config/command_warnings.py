"""What in a command's table will run, but probably not as its author meant."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tocsin.errors import TocsinError, short_repr

_VARIABLE = re.compile(r"\$\{\w+[}:]|\$[A-Z_][A-Z0-9_]+\b")


def command_warnings(table: Mapping[str, Any], *, in_crontab: bool) -> Iterator[str]:
    """For a table that has been checked. No warning quotes a value, which may be secret."""
    command = table.get("command", "")
    if "\xa0" in "".join(map(str, command)):  # as in text copied from a web page
        yield "the command has a no-break space, which separates no words"
    if in_crontab:  # its variables mean what they meant to cron
        return
    for name, value in table.get("env", {}).items():
        if _VARIABLE.search(str(value)):
            yield (
                f"env expands no variable, so {short_repr(name)} reaches the command as it is written: "
                "keep a secret in an env_file, or set the variable in the command"
            )
    if isinstance(command, list) and any(map(_VARIABLE.search, map(str, command))) and not _has_script(command):
        yield "no shell expands the variables in a command that is a list: write it as one text"
    for key in ("cwd", "user"):
        if _VARIABLE.search(table.get(key, "")):
            yield f"{key} expands no variable"
    if files := table.get("env_file"):
        yield from _unreadable([files] if isinstance(files, str) else files)


def _has_script(command: list[object]) -> bool:
    """As in `["bash", "-ec", SCRIPT]`."""
    return any(re.fullmatch(r"-[a-z]*c", str(word)) for word in command)


def _unreadable(paths: list[str]) -> Iterator[str]:
    from tocsin.actions.env_file import read_env_file

    for path in paths:
        try:
            read_env_file(path)
        except TocsinError as error:
            yield f"its runs will fail here: {error}"
