"""A dump as JSON Lines: a header, a line for each row, and a last line with a checksum of the others."""

import json
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any, TextIO

from tocsin.errors import BadInput

Line = dict[str, Any]
_LONGEST_HEADER = 10_000
_LONGEST_LINE = 2**28
# The checksum is of this form, so that other line ends, spacing or order of keys do not count as damage.
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def write(lines: Iterable[Line], out: Callable[[str], object]) -> None:
    digest = sha256()
    for line in lines:
        digest.update((text := _canonical(line)).encode())
        out(f"{text}\n")
    out(f"{_canonical({'sha256': digest.hexdigest()})}\n")


def read(file: TextIO) -> Iterator[Line]:
    """The header, then each row. Only once it has ended without an error are they known to be whole."""
    digest, number, is_first, has_ended = sha256(), 0, True, False
    while text := _next_line(file, _LONGEST_HEADER if is_first else _LONGEST_LINE):
        number += 1
        if not text.strip():
            continue
        line = _parsed(text)
        if is_first and (line is None or line.get("tocsin") != "dump"):
            raise BadInput("it is not a file that `tocsin dump` wrote: its first line is not the header")
        if has_ended:
            raise BadInput(f"it goes on after its last line, at line {number:,}")
        if line is None:
            raise BadInput(f"it is {'damaged at' if text.endswith(chr(10)) else 'cut short in'} line {number:,}")
        is_first, has_ended = False, "sha256" in line
        if not has_ended:
            digest.update(_canonical(line).encode())
            yield line
        elif line != {"sha256": digest.hexdigest()}:
            raise BadInput("it is damaged, or was edited: its checksum does not match")
    if not has_ended:
        raise BadInput("it is empty" if is_first else f"it is cut short after line {number:,}")


def _next_line(file: TextIO, limit: int) -> str:
    try:
        return file.readline(limit)
    except UnicodeDecodeError:
        raise BadInput("it is not UTF-8 text: it is damaged, compressed or saved in another encoding") from None


def _parsed(text: str) -> Line | None:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return line if isinstance(line, dict) else None
