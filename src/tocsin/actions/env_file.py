"""A file of `NAME=value` lines, which keeps a command's secrets out of the file that declares it."""

import os
import re
from io import StringIO
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from tocsin.errors import TocsinError, short_repr

MAX_CHARACTERS = 1_000_000
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def read_env_file(path: str) -> dict[str, str]:
    """Nothing in a value is expanded, since a password may hold a `$`. No message quotes the file's text."""
    file = f"the env_file {short_repr(path, 200)}"
    try:
        with Path(os.path.expanduser(path)).open(encoding="utf-8-sig") as stream:  # noqa: PTH111 - Path's may raise
            text = stream.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise TocsinError(f"{file} cannot be read: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise TocsinError(f"{file} is not UTF-8 text: save it as UTF-8")
    if len(text) > MAX_CHARACTERS:
        raise TocsinError(f"{file} is over the limit of {MAX_CHARACTERS:,} characters")
    variables = {}
    for binding in parse_stream(StringIO(text)):
        if cause := _fault(binding):
            written = binding.original.string  # it starts with the blank lines above it
            line = binding.original.line + written.removesuffix(written.lstrip()).count("\n")
            raise TocsinError(f"{file}, line {line}: {cause}")
        if binding.key is not None:
            variables[binding.key] = binding.value or ""
    return variables


def _fault(binding: Binding) -> str | None:
    if binding.error or (binding.key is not None and binding.value is None):
        return "write NAME=value, with any quotes in a pair around the whole value"
    if binding.key is not None and not _NAME.fullmatch(binding.key):
        return "a name has only letters, digits and underscores, and no digit first; a comment starts with #"
    if re.match("[^=]*=\\s*[\u2018\u201c]", binding.original.string) and binding.key is not None:
        return "the value starts with a curly quote: use straight quotes around it"
    return None
