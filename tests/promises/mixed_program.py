"""What both versions run in test_mixed_versions.py, so it may use only what 1.0 has.

A task whose name ends in a version is registered only there, which decides who runs it.
"""

import asyncio
import json
import os
from pathlib import Path

from tocsin import Alert, Every, Fail, Scheduler, current

VERSION = os.environ["VERSION"]
OTHER = {"old": "new", "new": "old"}[VERSION]

app = Scheduler()


def note(what, value):
    # One append for each line, so that the lines of two processes neither mix nor lose their order.
    with Path("journal.jsonl").open("a") as journal:
        journal.write(json.dumps([what, VERSION, value]) + "\n")


@app.job(Every("1s"), misfire="all", overlap="allow")
def beat():
    second = int(current().scheduled_for.timestamp())
    note("beat", second)
    if second % 2:
        raise Fail("an odd second")


@app.task
def shared(label):
    note("shared", label)


@app.task(f"errand_{VERSION}")
def errand(label):
    note("errand", label)


@app.task(grace=0)
async def export():
    run = current()
    if run.checkpoint is None:
        await run.save.aio({"saved_by": VERSION})
        note("saved", run.run_id)
        await asyncio.Event().wait()  # until the worker stops
    note("resumed", [run.run_id, run.attempt, run.checkpoint])


@app.task(concurrency=2)
async def limited(gate):
    note("entered", current().run_id)
    while not Path(gate).exists():
        await asyncio.sleep(0.01)
    note("left", current().run_id)


@app.task(f"fail_{VERSION}", notify=[f"page_{OTHER}"])
def fail():
    raise Fail("the disk is full")


@app.task(f"page_{VERSION}")
def page(alert: Alert):
    note("paged", [alert.event, alert.task, alert.count])


@app.task(f"split_{VERSION}")
def split():
    return [1, 2, 3, 4]


@app.task(f"square_{VERSION}")
def square(number):
    note("squared", number)
    return number**2


@app.task(f"gather_{VERSION}")
def gather(squares):
    note("gathered", squares)


app.pipe(split, map=f"square_{OTHER}", then=gather)


@app.task(f"occupy_{VERSION}")
def occupy(stage):
    """Has the only live worker begin a long run, and fill the concurrency limit."""
    export.enqueue()
    app.enqueue_many(limited, [{"gate": stage}] * 2)


@app.task(f"produce_{VERSION}")
def produce(stage, failing):
    app.enqueue_many(limited, [{"gate": stage}] * 2)
    app.enqueue_many(shared, [{"label": f"{stage} {VERSION} {number}"} for number in range(20)])
    # It is last in line, so its worker has by then passed over the limited runs.
    app.enqueue(f"errand_{OTHER}", {"label": f"{stage} {VERSION}"}, priority=-1)
    split.enqueue()
    if failing:
        fail.enqueue()
