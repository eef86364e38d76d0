"""What routes take from a request."""

from typing import Annotated

from fastapi import Depends, Request

from tocsin.scheduler import Scheduler
from tocsin.web.access import Visitor
from tocsin.web.problems import Problem


async def _scheduler(request: Request) -> Scheduler:
    app: Scheduler = request.app.state.scheduler
    return app


async def _visitor(request: Request) -> Visitor:
    visitor: Visitor = request.scope["tocsin.visitor"]
    return visitor


async def _operator(request: Request) -> Visitor:
    """For a verb that a caller lacks, on a path that the middleware opens to it."""
    visitor = await _visitor(request)
    if visitor.role != "operator":
        raise Problem(403, "forbidden", "only an operator may do this")
    return visitor


App = Annotated[Scheduler, Depends(_scheduler)]
Who = Annotated[Visitor, Depends(_visitor)]
Operator = Annotated[Visitor, Depends(_operator)]
