"""A handler's or a step's traceback, without the frames by which Tocsin called it."""

import traceback
from collections.abc import Iterator
from types import TracebackType

from tocsin.errors import summary
from tocsin.rules.outcomes import shortened


def traceback_text(error: BaseException) -> str:
    """It also takes those frames off the exception, so that the log and error trackers show the same."""
    for each, _ in chain(error):
        _prune(each)
    try:
        return shortened("".join(traceback.format_exception(error)))
    except Exception as failure:  # it runs the loaders of the handler's modules, and the run must end all the same
        return f"{summary(error)}\nIts traceback could not be shown: {summary(failure)}\n"


def chain(error: BaseException | None, is_cause: bool = False, depth: int = 20) -> Iterator[tuple[BaseException, bool]]:
    """An exception, its members and what led to it, each with whether it only led to it."""
    if error is not None and depth:
        yield error, is_cause
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from chain(member, is_cause, depth - 1)
        yield from chain(error.__cause__ or error.__context__, True, depth - 1)


def _prune(error: BaseException) -> None:
    """If Tocsin raised an exception that is not one of its own, the frames that lead there stay: it may be a bug."""
    links, link = [], error.__traceback__
    while link is not None:
        links.append(link)
        link = link.tb_next
    kept, is_needed = None, not _is_ours(type(error).__module__)
    for link in reversed(links):
        is_theirs = not _is_ours(link.tb_frame.f_globals.get("__name__"))
        is_needed = is_needed and not is_theirs
        if is_theirs or is_needed:
            kept = TracebackType(kept, link.tb_frame, link.tb_lasti, link.tb_lineno or 0)
    BaseException.with_traceback(error, kept or error.__traceback__)  # a frozen dataclass refuses an assignment


def _is_ours(module: object) -> bool:
    return str(module).startswith("tocsin.")
