"""The program that each instance of the harness runs."""

import asyncio
import ctypes
import itertools
import logging
import multiprocessing
import os
import signal
import threading
import time
import uuid
from contextlib import contextmanager, suppress

from sqlalchemy import text

from tests.faults.journal import true_time
from tests.faults.sabotage import SABOTAGE
from tocsin import Retry, Scheduler, StoreError, current

LEASE = 2
CONCURRENCY = 2
LEDGER_STEPS = 3
ELEMENTS = 3
EVERY_SECOND = "* * * * * *"
JOBS = {
    "each": {"misfire": "all"},
    "latest": {},
    "skipping": {"overlap": "skip"},
    "stepping": {"misfire": "all", "overlap": "allow"},
}
ENQUEUED = ["flaky", "ledger", "limited", "split", "limited", "plain", "limited"]
# A worker with no limited task claims in other ways: in one statement, and ahead of a timer.
UNLIMITED = [*JOBS, "flaky", "ledger", "split", "member", "gather", "plain"]
LEDGER = "CREATE TABLE ledger (run BIGINT, step INTEGER, writer VARCHAR(32))"
PULSE_SECONDS = 0.1
BEHIND_SECONDS = 8
OUTSTANDING = 10  # of the runs that one process enqueues


class Pace(ctypes.Structure):
    """Shared by the harness and all its instances."""

    _fields_ = (("producing", ctypes.c_bool), ("reached", ctypes.c_double))  # the last occurrence that `each` ran


def build(journal, pace, **settings):
    """Each attempt has a name, which it puts in all that it writes. No handler heeds `cancelled`."""
    app = Scheduler(lease=LEASE, grace=0.5, **settings)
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
        return not pace.producing or true_time() - current().scheduled_for.timestamp() > BEHIND_SECONDS

    async def nap(seconds):
        with attempt(thread=False) as name:
            await asyncio.sleep(0 if behind() else seconds)
            return {"by": name}

    @app.job(EVERY_SECOND, **JOBS["each"])
    async def each():
        pace.reached = current().scheduled_for.timestamp()
        return await nap(0.15)

    @app.job(EVERY_SECOND, **JOBS["skipping"])
    async def skipping():
        return await nap(1.3)

    @app.job(EVERY_SECOND, **JOBS["latest"])
    def latest():
        with attempt() as name:
            time.sleep(1.1)
            return {"by": name}

    @app.job(EVERY_SECOND, retry=retry, **JOBS["stepping"])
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

    @app.task(concurrency=CONCURRENCY)
    async def limited(ticket: str):
        return await nap(0.4)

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
    return app


def serve(journal, store, bus, skew, ready, pace, sabotage, tasks):
    """`skew`, `ready` and `pace` are values shared with the harness."""
    logging.basicConfig(filename=journal.path.with_name("instances.log"), format="%(created)f %(process)d %(message)s")
    time.time = lambda: true_time() + skew.value
    time.time_ns = lambda: int(time.time() * 1e9)
    if sabotage:
        SABOTAGE[sabotage]()
    app = build(journal, pace, store=store, bus=bus, tasks=tasks)
    threading.Thread(target=_watch_for_stalls, args=[app, journal], daemon=True).start()
    threading.Thread(target=_produce, args=[app, journal, ready, pace], daemon=True).start()
    threading.Thread(target=_end_with_the_harness, daemon=True).start()
    while True:  # a start fails while the store is away, and a supervisor would try again
        with suppress(StoreError):
            return app.serve()
        time.sleep(0.2)


def _end_with_the_harness():
    multiprocessing.parent_process().join()
    os._exit(1)


def _produce(app, journal, ready, pace):
    while signal.getsignal(signal.SIGTERM) == signal.SIG_DFL or not app._runtime.is_started:
        time.sleep(0.02)
    ready.value = os.getpid()
    runs = []
    for task in itertools.islice(itertools.cycle(ENQUEUED), os.getpid() % len(ENQUEUED), None):
        with suppress(StoreError):
            if pace.producing and (len(runs) < OUTSTANDING or app.get_run(runs[-OUTSTANDING]).finished_at):
                runs.append(app.enqueue(task, {"ticket": (ticket := uuid.uuid4().hex)}).id)
                journal.write("enqueued", run=runs[-1], ticket=ticket)
        time.sleep(1)


def _watch_for_stalls(app, journal):
    """An overloaded machine can freeze a process as well as SIGSTOP does, or keep its renewals from the store."""
    renewals = [before := true_time()]
    app.on("heartbeat")(lambda _: renewals.append(true_time()))
    while True:
        time.sleep(PULSE_SECONDS)
        if (now := true_time()) - before > 4 * PULSE_SECONDS:
            journal.write("stalled", since=before)
        if len(renewals) > 1 and now - renewals[-1] > 0.75 * LEASE:
            journal.write("cut off", process=os.getpid(), since=renewals[-1])
        before = now
