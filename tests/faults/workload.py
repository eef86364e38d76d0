"""The program that each instance of the harness runs. Release 1.0 imports it too."""

import asyncio
import os
import signal
import time
import uuid
from contextlib import contextmanager
from importlib import import_module

from sqlalchemy import text

from tests.faults.journal import true_time
from tocsin import Retry, Scheduler, current

LEASE = 2
SLOTS = 12
BULK_SLOTS = 4
LIMITS = {"limited": 2, "pooled": 1}  # how many may run at once, over all instances
LEDGER_STEPS = 3
ELEMENTS = 3
JOBS = {
    "each": {"misfire": "all"},
    "latest": {},
    "skipping": {"overlap": "skip"},
    "stepping": {"misfire": "all", "overlap": "allow"},
}
# In seconds. `each` runs every occurrence in turn, so it needs room to catch up.
PERIODS = dict.fromkeys(JOBS, 1) | {"each": 3}
ENQUEUED = ["flaky", "ledger", "limited", "split", "limited", "plain", "limited", "saga"]
LEDGER = "CREATE TABLE ledger (run BIGINT, step INTEGER, writer VARCHAR(32))"
BEHIND_SECONDS = 8
WATCHED, DEADLINE = "skipping", 2  # a job, and its `succeed_within`


def build(journal, producing, number, *, mixed, **settings):
    """Each attempt has a name, which it puts in all that it writes. No handler heeds `cancelled`.

    `number` is the host's. With `mixed`, the program keeps to what a store that is shared with 1.0 allows.
    """
    settings |= {} if mixed else {"queues": {"bulk": BULK_SLOTS, "*": None}}
    app = Scheduler(lease=LEASE, grace=0.5, slots=SLOTS, **settings)
    retry = Retry(attempts=100, delay=0.2, factor=1)

    @contextmanager
    def attempt(*, thread=True, given=None):
        run, name = current(), uuid.uuid4().hex
        facts = {"run": run.run_id, "task": run.task, "job": run.job, "number": run.attempt, "given": given}
        due = run.scheduled_for.timestamp()
        journal.write("start", name=name, due=due, checkpoint=run.checkpoint, thread=thread, **facts)
        completed = False
        try:
            yield name
            completed = True
        finally:
            journal.write("end", name=name, completed=completed)

    @contextmanager
    def writing(name, step):
        began = true_time()
        yield
        journal.write("saved", name=name, step=step, began=began)

    def behind():
        """A backlog is worked off quickly, so that a slow machine does not fall ever further behind."""
        return not producing.value or true_time() - current().scheduled_for.timestamp() > BEHIND_SECONDS

    async def nap(seconds):
        with attempt(thread=False) as name:
            await asyncio.sleep(0 if behind() else seconds)
            return {"by": name}

    def job(name, **options):
        return app.job(f"*/{PERIODS[name]} * * * * *", **JOBS[name], **options)

    @job("each")
    async def each():
        return await nap(0.4)

    @job(WATCHED, **({} if mixed else {"succeed_within": DEADLINE}))
    async def skipping():
        return await nap(1.3)

    @job("latest")
    def latest():
        with attempt() as name:
            time.sleep(1.1)
            return {"by": name}

    @job("stepping", retry=retry)
    def stepping():
        with attempt() as name:
            for step in range(current().checkpoint or 0, 0 if behind() else 5):
                time.sleep(0.5)
                with writing(name, step + 1):
                    current().save(step + 1)
            return {"by": name}

    @app.task(retry=retry)
    def ledger(ticket: str):
        with attempt(given=ticket) as name:
            for step in range(current().checkpoint or 0, LEDGER_STEPS):
                time.sleep(0.2)
                with writing(name, step + 1), current().transaction() as conn:
                    row = {"run": current().run_id, "step": step, "writer": name}
                    conn.execute(text("INSERT INTO ledger VALUES (:run, :step, :writer)"), row)
                    current().save(step + 1)
            return {"by": name}

    @app.task(retry=retry)
    def flaky(ticket: str):
        with attempt(given=ticket) as name:
            if current().attempt < 3:
                raise ConnectionError("not yet")
            return {"by": name}

    @app.task
    async def plain(ticket: str):
        return await nap(0.3)

    @app.task
    def split(ticket: str):
        with attempt(given=ticket) as name:
            time.sleep(0.1)
            return [{"by": name, "index": index} for index in range(ELEMENTS)]

    @app.task
    def member(element: dict):
        with attempt(given=element) as name:
            time.sleep(0.2)
            return {"by": name, "element": element}

    @app.task
    def gather(results: list[dict]):
        with attempt(given=results) as name:
            return {"by": name}

    app.pipe(split, map=member, then=gather)

    @app.task(name=f"roll_call_{number}")
    async def roll_call(ticket: str):
        return await nap(0)

    async def limited(ticket: str):
        return await nap(0.4)

    async def quick(ticket: str):
        return await nap(0)

    async def pooled(ticket: str):
        return await nap(0.05)

    def killer(ticket: str):
        with attempt(given=ticket):
            time.sleep(0.05)
            journal.write("signalled", process=os.getpid(), signal=signal.SIGKILL, by=current().run_id)
            os.kill(os.getpid(), signal.SIGKILL)

    if takes(number, "limited"):
        app.task(limited, name="limited", concurrency=LIMITS["limited"])
    if not mixed:
        app.task(quick, name="quick", queue="bulk")
        app.task(killer, name="killer")
        import_module("tests.faults.saga").add(app, journal, attempt, retry)
    if not mixed and takes(number, "pooled"):
        app.pool("narrow", concurrency=LIMITS["pooled"])
        app.task(pooled, name="pooled", pool="narrow")
    return app


def takes(number, task):
    """The first host has no limited task, since such a worker claims in other ways: at once, and ahead of a timer."""
    return task == f"roll_call_{number}" if task.startswith("roll_call") else number > 0 or task not in LIMITS
