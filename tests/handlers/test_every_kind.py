"""One program, whose handlers run in a thread, as a coroutine and in child processes."""

import json
from pathlib import Path

from tests.support import lines, wait_for

PROGRAM = """
from __future__ import annotations
import asyncio, contextvars, json, os
from typing import TYPE_CHECKING, Annotated
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from tocsin import Depends, Scheduler, current

if TYPE_CHECKING:
    from nowhere import Session

app = Scheduler()
request_id, wrapped = contextvars.ContextVar("request_id"), contextvars.ContextVar("wrapped", default=False)
app.propagate(request_id)

def note(*facts):
    with open("journal", "a") as file:
        file.write(json.dumps([os.getpid(), *facts]) + "\\n")

@app.setup
def tracing():
    trace.set_tracer_provider(TracerProvider())
    yield

@app.setup
async def client():
    note("enter")
    yield asyncio.get_running_loop()
    note("leave")

@app.wrap
async def around():
    wrapped.set(True)
    yield

async def session(loop: Annotated[object, Depends(client)]):
    yield loop is asyncio.get_running_loop()

def report(on_one_loop):
    span = trace.get_current_span()
    note(current().task, on_one_loop, request_id.get(), span.name, wrapped.get())

def plain(db: Annotated[Session, Depends(session)]):
    report(db)

async def coroutine(db: Annotated[Session, Depends(session)]):
    report(db)

tasks = [
    app.task(function, name=f"{function.__name__} {process}", process=process)
    for function in (plain, coroutine)
    for process in (False, "reuse")
] + [app.task(coroutine, name="coroutine True", process=True)]
"""


def journal():
    return [json.loads(line) for line in lines(Path("journal"))]


def test_setups_providers_wraps_variables_and_spans_work_in_every_kind(processes, make_app, tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    Path("program.py").write_text(PROGRAM)
    sending = "from program import *; request_id.set('r-1'); [task.enqueue() for task in tasks]"
    assert processes.python("-c", sending, TOCSIN_STORE=store).wait(100) == 0
    assert journal() == []
    worker, client = processes.tocsin("run", "program.py", TOCSIN_STORE=store), make_app(store)
    wait_for(lambda: len(client.runs(state="succeeded")) == 5 or any(run.errors for run in client.runs()), 100)
    assert [run.errors for run in client.runs()] == [[]] * 5
    worker.terminate()
    assert worker.wait(60) == 0

    for _, task, *facts in (entry for entry in journal() if len(entry) > 2):
        assert facts == [True, "r-1", task, task.startswith("coroutine")]
    processes_seen = {entry[0] for entry in journal()}
    assert len(processes_seen) >= 3
    for process in processes_seen:
        first, *between, last = (entry[1] for entry in journal() if entry[0] == process)
        assert (first, last, {"enter", "leave"} & set(between)) == ("enter", "leave", set())
