"""A zone's rules change between two starts. Each start is a process, since one keeps the zone data that it has read."""

import os
import subprocess
import sys
from importlib.resources import files

import pytest

from tests.support import wait_for
from tocsin import Cron

PROGRAM = """
import sys
from datetime import UTC
from tocsin import Cron, Scheduler, current
from tocsin.testing import ManualClock

store, *times = sys.argv[1:]
clock = ManualClock(f"2027-01-{times[0]}Z")
app = Scheduler(store, clock=clock)
app.task(lambda: print(f"{current().scheduled_for.astimezone(UTC):%dT%H:%M}"), name="wake")
if not app.jobs():
    app.add_job("wake", "wake", Cron("0 7 * * *", tz="Europe/Paris"))
for time in times:
    clock.set(f"2027-01-{time}Z")
    app.tick()
"""


@pytest.fixture
def start(store, tmp_path):
    def start(rules_of, *times):
        (tmp_path / "zones/Europe").mkdir(parents=True, exist_ok=True)
        (tmp_path / "zones/Europe/Paris").write_bytes(files("tzdata.zoneinfo").joinpath(rules_of).read_bytes())
        variables = os.environ | {"PYTHONTZPATH": str(tmp_path / "zones")}
        return subprocess.check_output([sys.executable, "-c", PROGRAM, store, *times], env=variables, text=True).split()

    return start


def test_a_planned_run_moves_with_its_zone(start):
    assert start("Europe/Paris", "05T00:00") == []
    assert start("UTC", "05T01:00", "05T06:00", "05T07:00") == ["05T07:00"]


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("is_live", [False, True])
def test_planned_runs_are_checked_page_by_page(app, engine, monkeypatch, is_live):
    monkeypatch.setattr("tocsin.ops.replanning.PAGE", 2)
    app.task(lambda: None, name="wake")
    for number in range(5):
        app.add_job(f"wake-{number}", "wake", Cron("0 7 * * *", tz="Europe/Paris"))
    with engine.begin() as conn:  # as if by other rules
        conn.exec_driver_sql("UPDATE tocsin_queue SET scheduled_for = scheduled_for + 3600000000")
    assert {run.scheduled_for.hour for run in app.runs()} == {7}
    app.start() if is_live else app.tick()
    wait_for(lambda: [run.scheduled_for.hour for run in app.runs()] == [6] * 5)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_what_ran_by_the_old_rules_does_not_run_again(start):
    assert start("Europe/Paris", "05T00:00", "05T06:00") == ["05T06:00"]
    assert start("UTC", "05T06:30", "05T07:00", "06T06:00", "06T07:00") == ["06T07:00"]
