"""Changing things while they run, from the command line."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tocsin import Await, Every


@pytest.fixture
def shop(make_app):
    app = make_app()

    @app.job("@yearly", retry=1)
    def report(zip: str = "", days: int = 1) -> str:
        return f"{zip} {7 // days}"

    app.tick()
    return app


def test_edit_and_reset(tocsin, refused, shop):
    settings = ["timeout=5m", "group=2027", "enabled=True", "retry={ attempts = 2 }", "max_lateness=none"]
    flags = ["--every", "1h", "--for", "4h", "--reason", "slow", "--actor", "ada", *(f"--set={s}" for s in settings)]
    said = tocsin("edit", "report", "zip=75001", *flags).stdout
    assert "Override by ada, until " in said and 'schedule = {"every": "1h"} (declared: {"cron": "@yearly"})' in said
    job = shop.get_job("report")
    assert (job.schedule, job.args, job.group) == (Every("1h"), {"zip": "75001"}, "2027")
    assert (job.policy["timeout"], job.policy["retry"]["attempts"], job.policy["max_lateness"]) == ("5m", 2, None)
    assert "tocsin reset report" in tocsin("status", code=1).stdout
    assert "overridden" in tocsin("jobs").stdout
    edited = json.loads(tocsin("edit", "report", "--schedule", "0 9 * * *", "--json").stdout)
    assert edited["schedule"] == {"cron": "0 9 * * *"}
    for arguments, cause in [
        (["--set", "timeout"], "OPTION=VALUE"),
        (["--set", "until=1h"], "unknown option 'until'"),
        (["--set", "name=other"], "unknown option 'name'"),
        (["--set", "command=true"], "only where the job is defined"),
        (["--every", "1h", "--at", "2030-01-01"], "only one of"),
        (["--every", "1h", "--for", "1h", "--until", "2030-01-01"], "not both"),
        (["--schedule", "{oops"], "bad schedule"),
        (["timeout=5m"], "timeout"),
    ]:
        assert cause in refused("edit", "report", *arguments)
    assert tocsin("reset", "report").stdout.startswith("Reset.")
    assert tocsin("reset", "report").stdout.startswith("It has no override.")
    assert shop.get_job("report").args == {}


def test_reset_answers_for_each_host(tocsin, make_app):
    for host in ("a", "b"):
        app = make_app(host=host)
        app.job("@yearly", name="rotate", each_host=True)(lambda: None)
        app.tick()
    tocsin("edit", "rotate@b", "--set", "timeout=5m")
    said = [line.partition(" is ")[0] for line in tocsin("reset", "rotate").stdout.splitlines()]
    assert said == ["It has no override. Job rotate@a", "Reset. Job rotate@b"]


def test_pause_for_a_time(tocsin, refused, shop):
    assert "is paused until " in tocsin("pause", "report", "--for", "2h", "--reason", "slow").stdout
    assert timedelta(hours=1) < shop.get_job("report").paused_until - datetime.now(UTC) <= timedelta(hours=2)
    assert tocsin("pause", "--queue", "mail", "--for", "2h").stdout == "Paused the queue mail for 2h.\n"
    assert "2020-01-01 00:00:00 UTC is not in the future" in refused("pause", "--all", "--until", "2020-01-01")


def test_trigger_find_retry_and_cancel(tocsin, refused, shop):
    tocsin("trigger", "report", "zip=75001", "days=7")
    for _ in range(2):
        tocsin("trigger", "report", "days=0")
    assert [run.result for run in shop.tick()] == ["75001 1", None, None]
    assert len(json.loads(tocsin("runs", "--job", "report", "--search", "ZERO", "--since", "1h", "--json").stdout)) == 2
    assert tocsin("retry", "--task", "report", "--state", "failed", "--dry-run").stdout == "Would retry 2 runs.\n"
    assert tocsin("retry", "--task", "report", "--state", "failed").stdout == "Retried 2 runs.\n"
    assert json.loads(tocsin("cancel", "--job", "report", "--until", "0s", "--json").stdout) == {"count": 2}
    for arguments in ([], [1, "--state", "failed"]):
        assert "either a RUN_ID or filters" in refused("retry", *arguments)
    assert "--dry-run goes with filters" in refused("cancel", 1, "--dry-run")


def test_provide_with_a_question(tocsin, refused, shop):
    run = shop.task(name="ask")(lambda: Await(fields=["ok"])).enqueue()
    question = shop.tick()[0].question
    assert f"--question {question}" in tocsin("show", run.id).stdout
    tocsin("provide", run.id, "ok=true", "--question", question)
    shop.tick()
    assert "another question" in refused("provide", run.id, "ok=true", "--question", question, code=1)
