"""A program pays for the store and the engine only when it uses them."""

import subprocess
import sys

import pytest

from tocsin import BadInput, Scheduler

REGISTERS = """
import sys
from tocsin import Limits, Scheduler, Tasks

for store in ("memory", "postgresql://me:s3cr%40t!@db.example:5432/shop?sslmode=require", "mysql://db/shop"):
    Scheduler(store)
app = Scheduler()
app.task(name="send")(lambda to: to)
app.job("0 2 * * *", name="nightly")(lambda: None)
app.on("run.*")(print)
"""
USES_AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor

calls = [app.jobs, app.health, app.runs, app.tick, app.pause_all, lambda: app.enqueue("send", {"to": "me"})]
calls.append(lambda: app.caller("ann", limits=Limits(tasks=["send"])))
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(len(calls)) as threads:
    list(threads.map(lambda call: call(), calls))
"""


def test_registering_loads_no_sqlalchemy_and_the_first_uses_may_come_at_once():
    program = f"{REGISTERS}\nassert 'sqlalchemy' not in sys.modules\n{USES_AT_ONCE}"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.parametrize(
    "store", ["oracle://db/shop", "mysql://db/", "mysql://db:port/shop", "mysql://me:p@ss@db/shop", "sqlite://shop.db"]
)
def test_a_bad_store_is_still_refused_by_the_constructor(store):
    with pytest.raises(BadInput, match="bad store"):
        Scheduler(store)
