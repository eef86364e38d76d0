"""Checks on what a `Shell` is given. No message quotes a value, which may be secret."""

import os
from collections.abc import Collection
from typing import Any

from tocsin.errors import BadInput, short_repr


def text(value: object, what: str, *, may_be_blank: bool = False) -> str:
    given = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(given, str):
        raise BadInput(f"bad {what}: give text, not a {type(value).__name__}")
    if "\0" in given:
        raise BadInput(f"bad {what}: it holds a NUL character")
    if not may_be_blank and not given.strip():
        raise BadInput(f"bad {what}: it is empty")
    return given


def variable(name: object, value: object) -> tuple[str, str]:
    name = text(name, "name in env")
    if "=" in name:
        raise BadInput(f"bad name in env {short_repr(name.partition('=')[0] + '=…')}: it holds a '='")
    return name, _word(value, f"value of {short_repr(name)} in env")


def command(value: object) -> str | tuple[str, ...]:
    """A line for the shell, or a program and its arguments."""
    if not isinstance(value, list | tuple):
        return text(value, "command")
    program, *arguments = value or [""]
    return text(program, "command"), *(_word(each, "argument of the command") for each in arguments)


def paths(value: object, what: str) -> tuple[str, ...]:
    several = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(text(each, what) for each in several)


def exit_codes(value: object) -> frozenset[int]:
    codes: Collection[Any] = value if isinstance(value, list | tuple | set | frozenset | range) else [value]
    if not codes or not all(type(code) is int and 0 <= code <= 255 for code in codes):
        raise BadInput("bad success_codes: give a list of exit codes from 0 to 255, such as [0, 24]")
    return frozenset(codes)


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"bad {what}: give true or false")
    return value


def _word(value: object, what: str) -> str:
    return text(str(value) if type(value) is int else value, what, may_be_blank=True)
