"""Exit codes."""

from tocsin.errors import BadInput, NotFound, TocsinError

FAILURE = 1
BAD_INPUT = 2


def exit_code(error: TocsinError) -> int:
    return BAD_INPUT if isinstance(error, BadInput | NotFound) else FAILURE
