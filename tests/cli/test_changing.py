import getpass
import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from pydantic import BaseModel

from tocsin import Await, Limits, current


class Review(BaseModel):
    approved: bool
    note: str


@pytest.fixture
def shop(make_app):
    """A program on the default store and the real clock."""
    app = make_app()

    @app.task
    def send_email(to: str, copies: int = 1, urgent: bool = False, tags: tuple[str, ...] = (), cc: str | None = None):
        return to

    for name, group in [("invoice", "billing"), ("remind", "billing"), ("sweep", None)]:
        app.job("0 0 1 1 *", name=name, group=group, tz="Europe/Paris")(lambda: None)
    app.tick()
    return app


def paused(app):
    return [job.name for job in app.jobs(state="paused")]


def test_a_change_reaches_each_database_and_is_audited(tocsin, app):
    app.job("@daily", name="report")(lambda: None)
    app.tick()
    run = json.loads(tocsin("trigger", "report", "--json").stdout)
    assert "cancelled" in tocsin("cancel", run["id"], "--actor", "night shift").stdout
    assert "pending" in tocsin("retry", run["id"]).stdout
    assert (app.get_run(run["id"]).kind, app.get_run(run["id"]).state) == ("manual", "pending")
    trail = [(entry["action"], entry["actor"]) for entry in json.loads(tocsin("audit", "report", "--json").stdout)]
    assert trail[:3] == [("retry", getpass.getuser()), ("cancel", "night shift"), ("run_now", getpass.getuser())]


def test_pause_and_resume_take_a_job_a_group_or_all(tocsin, refused, shop):
    assert tocsin("pause", "sweep").stdout == "Job sweep is paused.\n"
    tocsin("pause", "--group", "billing")
    assert paused(shop) == ["invoice", "remind", "sweep"]
    tocsin("resume", "--group", "billing")
    assert paused(shop) == ["sweep"]
    tocsin("pause", "--all")
    assert len(paused(shop)) == 3
    assert "1 job" in tocsin("resume", "--all").stdout
    assert "is active, next due at" in tocsin("resume", "sweep").stdout
    assert "exactly one" in refused("pause")
    assert "exactly one" in refused("pause", "sweep", "--all")
    assert "no job named" in refused("pause", "swep")
    assert paused(shop) == []


@pytest.mark.parametrize(
    ("typed", "args"),
    [
        (["to=75001", "copies=2", "urgent=True"], {"to": "75001", "copies": 2, "urgent": True}),
        (["to=a=b", 'tags=["x"]', "cc=null"], {"to": "a=b", "tags": ["x"], "cc": None}),
        (['{"to": "ada"}'], {"to": "ada"}),
        (["--args", '{"to": "ada"}', "cc=12"], {"to": "ada", "cc": "12"}),
        (["--args", "-"], {"to": "Zoë"}),
    ],
)
def test_enqueue_reads_values_as_the_task_declares_them(tocsin, shop, typed, args):
    result = tocsin("enqueue", "send_email", *typed, stdin='\ufeff{"to": "Zoë"}\r\n'.encode())
    assert "No worker is live" in result.stderr
    [run] = shop.tick()
    assert (run.args, run.result) == (args, args["to"])


def test_enqueue_refuses_what_could_never_run(refused, shop):
    for typed, message in [
        (["send_emial", "to=a"], "did you mean 'send_email'"),
        (["send_email"], "'to'"),
        (["send_email", "to=a", "copies=many"], "copies"),
        (["send_email", "ada"], "NAME=VALUE"),
        (["send_email", "to=a", "to=b"], "given twice"),
        (["send_email", "--args", "{to: a}"], "bad JSON"),
        (["send_email", "--args", "[" * 100_000], "bad JSON"),
        (["send_email", "--args", "[1]"], "JSON object"),
        (["send_email", "to=a", "--delay", "soon"], "'soon'"),
    ]:
        assert message in refused("enqueue", *typed)
    assert shop.runs(task="send_email") == []


def test_enqueue_passes_on_its_time_and_key(tocsin, shop):
    for _ in range(2):
        tocsin("enqueue", "send_email", "to=a", "--at", "2090-01-01T09:00+01:00", "--key", "welcome")
    [run] = shop.runs(task="send_email")
    assert (run.due_at.isoformat(), run.key) == ("2090-01-01T08:00:00+00:00", "welcome")


def test_wait_exits_as_the_run_ended(tocsin, refused, shop):
    shop.task(lambda: 1 / 0, name="divide", retry=1)
    with shop:
        run = json.loads(tocsin("trigger", "sweep", "--wait", "--json").stdout)
        assert "failed: ZeroDivisionError" in tocsin("enqueue", "divide", "--wait", code=1).stdout
    assert run["state"] == "succeeded"
    assert "already finished" in refused("cancel", run["id"], code=1)


def test_backfill_reads_its_bounds_in_the_jobs_zone(tocsin, shop):
    result = tocsin("backfill", "sweep", "2020-01-01", "2022-01-01")
    assert result.stdout == "Added 3 runs of sweep, from 2020-01-01 00:00:00 CET to 2022-01-01 00:00:00 CET.\n"
    assert len(shop.tick()) == 3
    assert "Added no run" in tocsin("backfill", "sweep", "2020-01-01", "2022-01-01").stdout
    assert len(json.loads(tocsin("backfill", "sweep", "2020-01-01", "2021-01-01", "--rerun", "--json").stdout)) == 2


def test_long_work_shows_progress_on_a_terminal_only(shop):
    command = [sys.executable, "-m", "tocsin", "backfill", "sweep", "2020-01-01", "2022-01-01"]
    variables = os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"}
    screen, terminal = os.openpty()
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 0 and b"Backfilling sweep" in shown
    assert subprocess.run(command, env=variables, capture_output=True, check=True).stderr == b""


def test_provide_checks_and_hands_over_the_input(tocsin, refused, shop):
    run = shop.task(lambda: current().input or Await(None, fields=Review), name="review").enqueue()
    shop.tick()
    assert "note" in refused("provide", run.id, "approved=true")
    tocsin("provide", run.id, "approved=true", "note=42")
    assert [run.result for run in shop.tick()] == [{"approved": True, "note": "42"}]


def test_approve_and_reject_answer_a_callers_requests(tocsin, refused, shop):
    agent = shop.caller(principal="user-42", limits=Limits(tasks=["send_email"]))
    wanted, unwanted = (agent.create_job(task="send_email", schedule={"every": "1h"}, args={"to": to}) for to in "ab")
    assert "user-42" in tocsin("jobs", "--state", "pending_approval").stdout
    assert "is active" in tocsin("approve", wanted.name, "--ttl", "30d", "--actor", "ops").stdout
    assert (shop.get_job(wanted.name).expires_at - wanted.expires_at).days == 28
    assert shop.audit(wanted.name)[0].actor == "ops"
    tocsin("reject", unwanted.name)
    assert shop.jobs(state="pending_approval") == []
    refused("approve", unwanted.name, code=1)


@pytest.mark.parametrize(
    ("schedule", "ttl", "ending"),
    [
        ({"every": "1h"}, "3650d", "It ends at {job.expires_at:%Y-%m-%d %H:%M:%S} GMT."),
        ({"every": "7d"}, "2d", "GMT, before its next occurrence."),
        ({"every": "1h"}, None, "It runs until it is removed."),
        ({"at": "2099-01-01T09:00"}, "3650d", "It runs once."),
    ],
)
def test_an_approver_sees_what_would_run_and_until_when(tocsin, shop, schedule, ttl, ending):
    agent = shop.caller(principal="user-42", tz="Africa/Accra", limits=Limits(tasks=["send_email"], ttl=ttl))
    name = agent.create_job(task="send_email", schedule=schedule, args={"to": "Zoë\u202e"}).name
    listed = tocsin("jobs", "--state", "pending_approval").stdout
    assert "Africa/Accra" in listed
    assert '{"to": "Zoë\\u202e"}' in listed
    assert "Zoë" not in tocsin("jobs").stdout
    said = tocsin("approve", name).stdout
    assert said.endswith(ending.format(job=shop.get_job(name)) + "\n")
