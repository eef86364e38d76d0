import json
import os
import subprocess
import sys

import pytest
from sqlalchemy import text

from tests.support import ROOT, python_path
from tocsin import StoreError, current, step
from tocsin.store.database import Store


@pytest.mark.timeout(420)
def test_a_saga_is_killed_before_and_after_each_write(store):
    variables = os.environ | {"PYTHONPATH": python_path(ROOT)}
    output = subprocess.check_output([sys.executable, "-m", "tests.steps.killed_saga"], env=variables, timeout=400)
    cases = [*map(json.loads, output.splitlines())]
    for case in cases:
        assert (case["result"], case["children"], case["ledger"]) == ([[1, 2], ["label"]], 1, ["release", "reserve"])
        assert not {*case["stored"]} & {*case["calls_after"]}
        assert {*case["calls"][case["calls"].index("release") :]} == {"release"}
    assert {len(case["stored"]) for case in cases} == {*range(8)}
    assert {name for case in cases for name in case["calls"] if case["calls"].count(name) > 1} == {*cases[0]["calls"]}


@pytest.mark.parametrize("is_written", [False, True])
def test_a_failing_store_neither_repeats_a_step_nor_reaches_the_handler(local, monkeypatch, is_written):
    calls, write, failures = [], Store.write, []

    def failing(self, work, **options):
        if not failures:
            return write(self, work, **options)
        failures.pop()
        if is_written:
            write(self, work, **options)
        raise StoreError("the connection was lost")

    @step
    def charge():
        calls.append("charge")
        failures.extend(range(3))

    @local.task(retry=1)
    def flow():
        charge()
        failures.append(0)
        return current().receive("a"), current().receive("a")

    monkeypatch.setattr(Store, "write", failing)
    flow.enqueue()
    local.send("a", 1)
    local.send("a", 2)
    assert (local.tick()[0].result, calls) == ([1, 2], ["charge"])


def test_a_commit_whose_reply_was_lost_is_not_made_again(local, monkeypatch):
    calls, transaction = [], Store.handler_transaction

    class LosingReply:
        def __init__(self, *arguments):
            self.inner = transaction(*arguments)

        def __enter__(self):
            return self.inner.__enter__()

        def __exit__(self, *error):
            self.inner.__exit__(*error)
            raise StoreError("the connection was lost")

    @step(transactional=True)
    def book(conn):
        calls.append(conn.scalar(text("SELECT 1")))
        return "booked"

    monkeypatch.setattr(Store, "handler_transaction", lambda *arguments: LosingReply(*arguments))
    local.task(lambda: book(), name="flow").enqueue()
    assert (local.tick()[0].result, calls) == ("booked", [1])


DYING = """
import os, sys
from tocsin import Scheduler, step
from tocsin.testing import ManualClock

clock = ManualClock("2027-01-04T00:00:00Z")

@step
def work(): ...

def flow():
    for number in range(DIES_AFTER):
        work()
    os._exit(0)

Scheduler().runs()
for hour, DIES_AFTER in enumerate(map(int, sys.argv[1:])):
    clock.advance("1h")
    if os.fork() == 0:
        app = Scheduler(clock=clock)
        app.task(flow).options(key="flow").enqueue() if hour == 0 else app.task(flow)
        app.tick()
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize(("progress", "state"), [("12345", "running"), ("11111", "failed")])
def test_a_stored_step_is_progress_for_a_run_that_keeps_dying(app, progress, state):
    subprocess.run([sys.executable, "-c", DYING, *progress], check=True, timeout=120)
    assert app.runs()[0].state == state


CHILD = """
import asyncio, os
from sqlalchemy import text
from tocsin import Scheduler, current, step
from tocsin.testing import ManualClock

app = Scheduler(clock=(clock := ManualClock()))

@step(retry=2)
def flaky() -> int:
    if not os.path.exists("tried"):
        open("tried", "w").close()
        raise ValueError
    return os.getpid()

@step(transactional=True)
def book(conn) -> int:
    return conn.scalar(text("SELECT 7"))

@app.task(process="reuse")
async def double(number: int):
    await current().sleep.aio("1m")
    return 2 * number

@app.task(process="reuse")
def flow():
    return [flaky(), book(), current().receive("a"), current().gather([double.call(2)])]

if __name__ == "__main__":
    from tocsin.testing import sandbox, simulate
    with sandbox(app, store=os.environ["TOCSIN_STORE"]):
        run = flow.enqueue()
        app.send("a", "hello")
        simulate(app, "1h")
        pid, *rest = app.get_run(run).result
        print(pid != os.getpid(), rest, [each.attempts for each in app.steps(run)][:2])
"""


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_steps_and_waits_in_a_child_process(store, tmp_path):
    (tmp_path / "shop.py").write_text(CHILD)
    output = subprocess.check_output([sys.executable, "shop.py"], text=True, timeout=120)
    assert output == "True [7, 'hello', [4]] [2, 1]\n"
