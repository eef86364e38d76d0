"""The call that reads a run's log."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from tocsin import ops
from tocsin._util.aio import awaitable, in_thread
from tocsin._util.outages import Poller
from tocsin.errors import BadInput, short_repr
from tocsin.model.records import Run
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base, runtime_of

FOLLOW_SECONDS = 0.25

Reader = Callable[[str | None], "ops.logs.LogPage"]


class LogCalls(Base):
    @awaitable
    def logs(self, run_id: int | Run, attempt: int | None = None, follow: bool = False) -> Any:
        """The log of one attempt, or of all in order, as text.

        With `follow`, an iterator of the text as it comes, until the run has finished; from `.aio`, an async one.
        """
        read = partial(read_page, self, run_id, attempt)
        pieces = _pieces(read, read(None), follow)
        return pieces if follow else "".join(pieces)

    async def _logs(self, run_id: int | Run, attempt: int | None = None, follow: bool = False) -> Any:
        if not follow:
            return await in_thread(partial(self.logs, run_id, attempt))
        read = partial(read_page, self, run_id, attempt)
        return _follow(read, await in_thread(partial(read, None)))

    logs.coroutine = _logs


def read_page(app: Base, run_id: object, attempt: object, after: str | None) -> "ops.logs.LogPage":
    """`after` is the `next` of the page before. A page that `is_private` is for operators only."""
    if attempt is not None and (type(attempt) is not int or not 0 < attempt < 10**9):
        raise BadInput(f"bad attempt {short_repr(attempt)}: give a whole number, 1 or more")
    number = checks.run_number(run_id)
    return runtime_of(app).backend.read(partial(ops.logs.read, run_id=number, attempt=attempt, after=after))


def _pieces(read: Reader, page: "ops.logs.LogPage", follow: bool) -> Iterator[str]:
    poller = Poller()
    while True:
        if page.text:
            yield page.text
        if not page.has_more:
            if page.has_ended or not follow:
                return
            time.sleep(FOLLOW_SECONDS)
        page = _next_page(poller, read, page) if follow else read(page.next)


async def _follow(read: Reader, page: "ops.logs.LogPage") -> AsyncIterator[str]:
    poller = Poller()
    while True:
        if page.text:
            yield page.text
        if page.has_ended:
            return
        await asyncio.sleep(0 if page.has_more else FOLLOW_SECONDS)
        page = await in_thread(partial(_next_page, poller, read, page))


def _next_page(poller: Poller, read: Reader, page: "ops.logs.LogPage") -> "ops.logs.LogPage":
    return poller.poll(partial(read, page.next), page._replace(text="", has_more=False, has_ended=False))
