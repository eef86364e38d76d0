"""Text that was written for a terminal, as it would have looked there."""

from collections.abc import Iterator

from markupsafe import Markup, escape
from rich.ansi import AnsiDecoder
from rich.color import ColorSystem
from rich.style import Style
from rich.text import Text

# Black and white are left to the page, on one of whose themes they could not be read.
_COLORS = {1: "red", 2: "green", 3: "yellow", 4: "blue", 5: "magenta", 6: "cyan"}


def _lines(text: str) -> Iterator[str | Text]:
    decoder = AnsiDecoder()
    for line in text.split("\n"):
        needs_decoding = decoder.style or "\x1b" in line or "\r" in line
        yield decoder.decode_line(line.rstrip("\r")) if needs_decoding else line


def plain(text: str) -> str:
    return "\n".join(map(str, _lines(text)))


def colored(text: str) -> Markup:
    """With classes, since the pages' policy allows no inline style."""
    return Markup("\n".join(escape(line) if isinstance(line, str) else _spans(line) for line in _lines(text)))


def _spans(line: Text) -> str:
    text, parts, done = line.plain, [], 0
    for start, end, style in line.spans:
        if isinstance(style, Style) and (classes := _classes(style)):
            parts.append(f'{escape(text[done:start])}<span class="{classes}">{escape(text[start:end])}</span>')
            done = end
    return "".join(parts) + str(escape(text[done:]))


def _classes(style: Style) -> str:
    number = style.color and style.color.downgrade(ColorSystem.STANDARD).number
    return " ".join(filter(None, [_COLORS.get((number or 0) % 8), "bold" if style.bold else None]))
