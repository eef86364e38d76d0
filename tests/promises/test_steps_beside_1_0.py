"""Release 1.0 would run a workflow's steps again and never wake it, so all of that waits for the finished upgrade."""

import pytest
from typer.testing import CliRunner

from tocsin import Await, Conflict, current, step
from tocsin.cli import cli


@pytest.mark.parametrize("database", ["sqlite"])
def test_steps_are_refused_until_the_upgrade_is_finished(old, empty_database, make_app):
    old.run("from tocsin import Scheduler; Scheduler().runs()")
    app, calls = make_app(empty_database, name="new"), []
    work = step(name="work")(lambda: calls.append(1))
    handlers = {
        "steps": lambda: work(),
        "sleeps": lambda: current().sleep("1h"),
        "awaits": lambda: Await(timeout="1h", on_timeout="late"),
    }
    tasks = [app.task(handler, name=name) for name, handler in handlers.items()]
    runs = [task.enqueue() for task in tasks]
    assert [(run.state, "migrate --finish" in run.reason) for run in app.tick()] == [("failed", True)] * 3
    assert calls == []
    with pytest.raises(Conflict, match="migrate --finish"):
        app.send("topic")
    with pytest.raises(Conflict, match="on_failure cannot be used"):
        app.add_job("nightly", "steps", "0 1 * * *", on_failure="sleeps")

    assert CliRunner().invoke(cli, ["migrate", "--store", empty_database, "--finish"]).exit_code == 0
    for run in runs:
        app.retry(run)
    app.tick()
    assert [app.get_run(run).state for run in runs] == ["succeeded", "pending", "awaiting_input"]
    assert app.send("topic")
