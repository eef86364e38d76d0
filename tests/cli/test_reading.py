import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.support import free_port
from tocsin import Await, current
from tocsin.actions import Shell
from tocsin.cli.output import say_table, state

HOSTILE = "[/red] [bold]:smile: \x1b[2J\x9b\u202e"


class Review(BaseModel):
    approved: bool
    note: str = ""


def test_listings_are_tables_or_records(tocsin, past, clock):
    past.job("0 * * * *", name="hourly", tz="Asia/Tokyo", group="reports")(lambda: 7)
    past.job("@daily", name="daily")(lambda: None)
    past.tick()
    clock.advance("1h")
    [ran] = past.tick()
    past.pause("daily", actor="ops")

    assert " ".join(tocsin("jobs", "--group", "reports").stdout.splitlines()[1].split()).endswith(
        "2024-01-01 11:00:00 JST reports"
    )
    assert [job["name"] for job in json.loads(tocsin("jobs", "--state", "Paused", "--json").stdout)] == ["daily"]
    planned, done = json.loads(tocsin("runs", "hourly", "--json").stdout)
    assert (done["id"], done["result"], done["scheduled_for"]) == (ran.id, 7, "2024-01-01T01:00:00Z")
    assert f"--before {planned['id']}" in tocsin("runs", "hourly", "-n", 1).stderr
    assert "succeeded" in tocsin("runs", "hourly", "--before", planned["id"]).stdout
    assert "ops" in tocsin("audit", "daily").stdout
    assert tocsin("runs", "--state", "failed").stdout == "There are no runs.\n"
    assert json.loads(tocsin("runs", "--state", "failed", "--json").stdout) == []


def test_show_gives_a_jobs_latest_started_run_with_its_output(tocsin, refused, past, clock):
    past.job("0 * * * *", name="backup", retry=1)(Shell('echo "dumped in run $TOCSIN_RUN_ID"; exit 3'))
    past.tick()
    assert "has not started a run" in refused("show", "backup", code=1)
    for _ in range(2):
        clock.advance("1h")
        [latest] = past.tick()
    shown = tocsin("show", "backup").stdout
    assert f"Output:\n  dumped in run {latest.id}" in shown
    assert "Exit code:     3" in shown
    assert json.loads(tocsin("show", "backup", "--json").stdout)["id"] == latest.id


def test_show_gives_tracebacks_checkpoint_result_family_and_awaited_fields(tocsin, past, clock):
    @past.task
    def fetch():
        if current().attempt == 1:
            current().save({"page": 4})
            raise ValueError("the first try")
        return ["a", "b"]

    past.pipe(fetch, map=past.task(lambda item: Await(None, fields=Review), name="review"))
    run = fetch.enqueue()
    past.tick()
    assert 'Checkpoint:    {"page": 4}' in tocsin("show", run.id).stdout
    clock.advance("1m")
    past.tick()
    facts, _, children = tocsin("show", run.id).stdout.partition("Children:")
    assert 'Result:        ["a", "b"]' in facts
    assert 'raise ValueError("the first try")' in facts
    assert children.count("awaiting_input") == 2
    child = tocsin("show", past.runs(parent=run)[0].id).stdout
    assert f"Parent:        run {run.id}" in child
    assert "  approved: boolean\n  note: string, optional" in child


def test_users_text_is_neither_markup_nor_an_escape_code(tocsin, refused, past):
    @past.job("@daily", name="[/red]:smile:", retry=1)
    def hostile():
        current().save(HOSTILE)
        raise ValueError(HOSTILE)

    run = past.run_now("[/red]:smile:")
    past.tick()
    outputs = [tocsin(*command).stdout for command in (["jobs"], ["runs"], ["show", run.id], ["audit"])]
    assert all("[/red]:smile:" in output for output in outputs)
    assert r"\x1b[2J\x9b\u202e" in outputs[2]
    assert not set("".join([*outputs, refused("jobs", HOSTILE), refused("show", HOSTILE)])) & set("\x1b\x9b\u202e")
    assert json.loads(tocsin("show", run.id, "--json").stdout)["checkpoint"] == HOSTILE


def test_on_a_terminal_only_our_own_colours_are_escape_codes(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    screen, terminal = os.openpty()
    with monkeypatch.context() as patch, open(terminal, "w", encoding="utf-8") as stream:  # noqa: PTH123
        patch.setattr(sys, "stdout", stream)
        say_table(["STATE", "REASON"], [(state("failed"), HOSTILE)])
        stream.write("END\n")
        stream.flush()
        shown = b""
        while b"END" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"\x1b[31mfailed" in shown
    assert rb"[/red] [bold]:smile: \x1b[2J\x9b\u202e" in shown


def test_status_is_healthy_only_while_an_instance_is_live(tocsin, make_app):
    with make_app(name="shop"):
        assert "Healthy, with 1 live instance" in tocsin("status").stdout
        assert json.loads(tocsin("status", "--json").stdout)["instances"][0]["name"] == "shop"
    assert "no instance is live" in tocsin("status", code=1).stdout


def test_status_names_an_overdue_job_and_a_clock_that_was_set_back(tocsin, past, clock):
    past.job("@daily", name="report")(lambda: None)
    past.tick()
    assert "job 'report' is overdue" in tocsin("status", code=1).stdout
    clock.set("2090-01-01T00:00:00Z")
    past.tick()
    assert "the clock was set back" in tocsin("status", code=1).stdout


@pytest.mark.parametrize(
    "command",
    ["jobs", "runs", "show 1", "audit", "trigger a", "enqueue a", "pause --all", "resume a", "cancel 1", "retry 1"],
)
def test_a_missing_store_is_not_created(refused, command):
    assert "there is no store" in refused(*command.split())
    assert list(Path().iterdir()) == []


def test_bad_stores_and_names_get_one_message(tocsin, refused, past):
    past.tick()
    assert "no job named 'nightly'" in refused("runs", "nightly")
    assert "no run 99" in refused("show", 99)
    assert "did you mean 'failed'" in refused("runs", "--state", "faild")
    assert "bad store URL" in refused("jobs", "--store", "shop.db")
    Path("notes.txt").write_text("not a database, but long enough to be taken for one" * 20)
    assert "not a database" in refused("jobs", "--store", "sqlite:///notes.txt", code=1)
    down = f"postgresql://ops:hunter2@127.0.0.1:{free_port()}/shop"
    said = refused("jobs", "--store", down, code=1) + tocsin("status", "--store", down, code=1).output
    assert "ops:***@" in said
    assert "hunter2" not in said


def test_migrate_creates_the_tables_and_its_sql_changes_nothing(tocsin, refused, empty_database):
    where = ("--store", empty_database)
    assert "tocsin_jobs (" in tocsin("migrate", "--sql", *where).stdout
    assert "there is no store" in refused("jobs", *where)
    assert "was created" in tocsin("migrate", *where).stdout
    assert "is up to date" in tocsin("migrate", *where).stdout
    assert "is up to date" in tocsin("migrate", "--sql", *where).stdout
    assert tocsin("jobs", *where).stdout == "There are no jobs.\n"


def test_the_sql_of_migrate_makes_a_working_store(tocsin, past):
    with closing(sqlite3.connect("tocsin.db")) as conn:
        conn.executescript(tocsin("migrate", "--sql").stdout)
    assert "is up to date" in tocsin("migrate").stdout
    past.task(lambda: 7, name="seven").enqueue()
    assert [run.result for run in past.tick()] == [7]


def test_planned_runs_do_not_hide_the_history(tocsin, make_app):
    app = make_app()
    app.task(lambda: None, name="work").enqueue()
    app.add_jobs({"name": f"job-{number}", "task": "work", "schedule": "@yearly"} for number in range(3))
    app.tick()
    assert "add --before now" in tocsin("runs", "-n", 2).stderr
    history = tocsin("runs", "-n", 2, "--before", "now").stdout
    assert "succeeded" in history and "pending" not in history


def test_a_large_map_shows_what_failed_in_it(tocsin, make_app):
    app = make_app()
    source = app.task(lambda: list(range(60)), name="source")
    app.pipe(source, map=app.task(lambda n: 1 / n, name="each", retry=1), then="total")
    run = source.enqueue()
    app.tick()
    [total] = app.runs(task="total")
    shown = tocsin("show", run.id).stdout
    assert "ZeroDivisionError" in shown and total.reason in shown
    assert "erased" not in tocsin("show", total.id).stdout
    assert len(tocsin("runs", "--parent", run.id).stdout.splitlines()) == 1 + 61
