"""Kills a saga's worker before and after each of its writes, lets another finish it, and prints what happened.

Each worker is a fork of this process, which has been through the saga once and so is quick to do it again.
"""

import json
import os
import signal
import sys
import traceback
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from sqlalchemy import text

from tests import shortcuts
from tests.services import engine_for
from tests.support import START, lines
from tocsin import Fail, Scheduler, StepFailed, WaitTimeout, current, step
from tocsin.store.database import Store
from tocsin.testing import ManualClock

URL, PREFIX = os.environ["TOCSIN_STORE"], os.environ["TOCSIN_NAMESPACE"]
LEDGER = f"ledger_{PREFIX}"
# Each counts its own writes, since their threads may interleave differently each time.
WRITERS = ["engine.step_store", "engine.recorder", "engine.claimer", "ops.messages"]


def note(case, line):
    with Path(f"{case}.log").open("a") as file:
        file.write(f"{line}\n")


def book(conn, case, entry):
    note(case, entry)
    conn.execute(text(f"INSERT INTO {LEDGER} VALUES (:case, :entry)"), {"case": case, "entry": entry})


@step(transactional=True)
def reserve(conn, case):
    book(conn, case, "reserve")


@step(transactional=True)
def release(conn, case):
    book(conn, case, "release")


@step
def ship(case):
    note(case, "ship")
    raise Fail("no van")


def checkout(case: str):
    reserve(case)
    messages = [current().receive("paid"), current().receive("paid")]
    with suppress(WaitTimeout):
        messages.append(current().receive("paid", timeout=0))
    labels = current().gather([TASKS["label"].call()])
    try:
        ship(case)
    except StepFailed:
        release(case)
    return [messages, labels]


TASKS = {}


def live_through(case, hours=0):
    """Everything from outside is done again after a crash, with the same keys, as a webhook's sender would."""
    clock = ManualClock(START)
    clock.advance(3600 * hours)
    app = Scheduler(URL, namespace=f"{PREFIX}-{case}", clock=clock)
    TASKS["label"] = app.task(lambda: "label", name="label")
    task = app.task(checkout)
    run = next(iter(app.runs(task="checkout")), None) or task.enqueue(case)
    stored = [each.name for each in app.steps(run) if each.finished_at]
    app.send("paid", 1, key="first")
    app.tick()
    app.send("paid", 2, key="second")
    app.tick()
    found = app.get_run(run).result, len(app.runs(task="label")), stored
    app._backend.close()
    return found


def die_at(writer, moment):
    """Moments are counted before and after each write."""
    moments = count()

    def maybe_die():
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    write, transaction = Store.write, Store.handler_transaction

    def dying_write(self, work, **options):
        if f"tocsin.{writer}" not in (
            frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe())
        ):
            return write(self, work, **options)
        maybe_die()
        result = write(self, work, **options)
        maybe_die()
        return result

    @contextmanager
    def dying_transaction(self, limit, last, is_stopped):
        with transaction(self, limit, lambda db: (last(db), maybe_die()), is_stopped) as conn:
            yield conn
        maybe_die()

    Store.write = dying_write
    if writer == WRITERS[0]:
        Store.handler_transaction = dying_transaction


def killed_cases(writer):
    for moment in count():
        if (child := os.fork()) == 0:
            die_at(writer, moment)
            live_through(f"{writer}-{moment}")
            os._exit(0)
        if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
            assert (status, moment > 1) == (0, True)
            return
        yield f"{writer}-{moment}"


def main():
    shortcuts.share_compiled_statements()
    shortcuts.share_default_tls_context()
    engine = engine_for(URL)
    with engine.begin() as conn:
        conn.execute(text(f"CREATE TABLE {LEDGER} (name VARCHAR(40), entry VARCHAR(20))"))
    engine.dispose()
    live_through("warm-up")
    for case in [case for writer in WRITERS for case in killed_cases(writer)]:
        before = lines(Path(f"{case}.log"))
        result, children, stored = live_through(case, hours=1)
        with engine.connect() as conn:
            ledger = sorted(conn.scalars(text(f"SELECT entry FROM {LEDGER} WHERE name = :case"), {"case": case}))
        calls = lines(Path(f"{case}.log"))
        facts = {"result": result, "children": children, "stored": stored, "ledger": ledger}
        sys.stdout.write(json.dumps(facts | {"calls": calls, "calls_after": calls[len(before) :]}) + "\n")


if __name__ == "__main__":
    main()
