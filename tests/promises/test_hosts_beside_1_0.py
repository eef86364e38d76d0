"""Hosts and commands on a store that release 1.0 may still use."""

from pathlib import Path

import pytest

from tests.promises.test_finishing import PROGRAM, migrate
from tests.support import wait_for
from tocsin import Conflict, Retry


@pytest.fixture
def database():
    return "sqlite"


def test_jobs_of_each_host_and_on_demand_wait_for_the_finish(old, empty_database, make_app):
    old.run("app.jobs()", PROGRAM)
    Path("own.toml").write_text('[jobs.own]\nschedule = "@yearly"\ncommand = "true"\neach_host = true')
    Path("asked.toml").write_text('[jobs.asked]\ncommand = "true"')
    apps = [make_app(empty_database, config=f"{name}.toml", name=name, host="one") for name in ("own", "asked")]
    for app in apps:
        with pytest.raises(Conflict, match="tocsin migrate --finish"):
            app.tick()
    migrate(empty_database, "--finish")
    for app in apps:
        app.tick()
    assert [job.name for job in apps[0].jobs()] == ["asked", "own@one"]


def test_1_0_goes_on_with_a_run_that_has_starts_and_a_job_that_has_a_description(old, empty_database, make_app):
    old.run("app.jobs()", PROGRAM)
    app = make_app(empty_database, host="new")
    app.task(name="echo", retry=Retry(attempts=2, delay="1h"))(lambda text="": 1 / 0)
    app.add_job("told", "echo", "@yearly", description="Says it back.")
    run = app.run_now("told")
    app.tick()
    app.cancel(run)
    app.retry(run)
    old.start(PROGRAM)
    done = wait_for(lambda: (found := app.get_run(run)).state == "succeeded" and found)
    assert (done.starts[0].host.partition(":")[0], done.starts[0].outcome) == ("new", "failed")
    assert app.get_job("told").state == "active"
