"""Logs and progress need no finished upgrade, since release 1.0 passes over them."""

import logging

import pytest
from sqlalchemy import text
from typer.testing import CliRunner

from tests.services import engine_for
from tocsin import current
from tocsin.cli import cli

PROGRAM = """
from tocsin import Scheduler
from tocsin.actions import Shell
app = Scheduler()
app.task(Shell("echo from the old release"), name="old")
"""


@pytest.mark.parametrize("database", ["sqlite"])
def test_1_0_reads_and_prunes_runs_with_logs_and_its_output_serves_as_a_log(old, empty_database, make_app):
    old_run = int(old.run("app.enqueue('old'); print(app.tick()[0].id)", PROGRAM))
    app = make_app(empty_database, name="new")

    @app.task(logs="4KiB", recycle_after=5, retention="1h")
    def export():
        current().progress(1, 2)
        logging.getLogger("shop").info("exported")

    run = export.enqueue()
    app.tick()
    assert "exported" in app.logs(run)
    assert app.logs(old_run) == "".join(app.logs(old_run, follow=True)) == "from the old release\n"

    later = "from tocsin.testing import ManualClock; clock = ManualClock(); clock.advance('2h')"
    pruning = f"print(app.get_run({run.id}).state); {later}; Scheduler(clock=clock, name='pruner').tick()"
    assert old.run(pruning, PROGRAM).split() == ["succeeded"]
    assert app.runs(task="export") == []

    def pieces():
        with engine_for(empty_database).connect() as conn:
            return conn.scalar(text("SELECT count(*) FROM tocsin_logs"))

    assert pieces() == 1
    assert CliRunner().invoke(cli, ["migrate", "--store", empty_database, "--finish"]).exit_code == 0
    assert pieces() == 0
