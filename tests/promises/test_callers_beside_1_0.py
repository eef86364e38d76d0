"""Release 1.0 follows a caller's updates and skips. What it could not read or would ignore is refused."""

import pytest
from typer.testing import CliRunner

from tocsin import Limits, Refused
from tocsin.cli import cli

PROGRAM = "from tocsin import Scheduler\napp = Scheduler()\napp.task(name='work')(lambda: None)\n"


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_callers_changes_are_stored_in_its_words(old, empty_database, make_app):
    old.run("app.jobs()", PROGRAM)
    ada = make_app(empty_database).caller("ada", limits=Limits(["work"], beyond="allow", ttl=None))
    name = ada.create_job("work", {"in": "1h"}).name
    for ask in (lambda rule: ada.create_job("work", rule), lambda rule: ada.update_job(name, schedule=rule)):
        with pytest.raises(Refused, match="until an upgrade is finished"):
            ask({"rrule": "FREQ=DAILY"})
    ada.update_job(name, schedule={"days": "daily", "times": ["09:00"]}, starts_at="2100-01-01", ends_at="2100-02-01")
    ada.skip_next(name)
    replan = f"app.pause({name!r}); app.resume({name!r}); print(app.get_job({name!r}).next_run_at)"
    assert old.run(replan, PROGRAM).strip() == "2100-01-02 09:00:00+00:00"


@pytest.mark.parametrize("database", ["sqlite"])
def test_nothing_is_restored_where_it_could_ignore_the_hold(old, empty_database):
    for command in (["migrate"], ["dump", "empty.jsonl"]):
        assert CliRunner().invoke(cli, [*command, "--store", "sqlite:///new.db"]).exit_code == 0
    old.run("app.jobs()", "from tocsin import Scheduler\napp = Scheduler()\n")
    refused = CliRunner().invoke(cli, ["restore", "empty.jsonl", "--store", empty_database])
    assert "tocsin migrate --finish" in refused.stderr
