"""A FastAPI route that is called once every second, however many workers serve it.

uvicorn --app-dir examples route_job:api --workers 2
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request

from tocsin import Scheduler, current
from tocsin.actions import RouteJobs

app = Scheduler(name="shop")


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, object]]:
    async with app:
        with Path("sweeps.log").open("a", buffering=1) as journal:
            yield {"journal": journal}


api = FastAPI(lifespan=lifespan)
routes = RouteJobs(app, api)


@routes.cron("* * * * * *")
@api.post("/carts/sweep")
def sweep_carts(request: Request) -> None:
    request.state.journal.write(f"{current().scheduled_for.isoformat()}\n")
