"""Queues, pools and defaults in a TOML file."""

from datetime import timedelta

import pytest

from tocsin import BadInput
from tocsin.scheduler.files import problems

FILE = """
queues = "mail:2, ocr:0, *"

[defaults]
retry = { attempts = 2, delay = "100s", jitter = 0.5 }

[pools.bank]
rate = "1/h"

[jobs.charge]
schedule = "@daily"
command = "true"
pool = "bank"
queue = "mail"

[jobs.refund]
schedule = "@daily"
command = "true"
pool = "bank"

[jobs.scan]
schedule = "@daily"
command = "true"
queue = "ocr"
"""


@pytest.mark.parametrize(
    "content",
    [
        FILE,
        "\ufeff" + FILE.replace("\n", "\r\n"),
        FILE.replace('"mail:2, ocr:0, *"', '["mail:2", "ocr:0", "*"]'),
        FILE.replace('"mail:2, ocr:0, *"', '{ mail = 2, ocr = 0, "*" = 100 }'),
    ],
    ids=["plain", "windows", "list", "table"],
)
def test_queues_and_a_pool_hold_jobs_back(load, clock, content):
    app = load(content, "jobs.toml")
    for name in ("charge", "refund", "scan"):
        app.run_now(name)
    first = app.tick()
    clock.advance("1h")
    assert len(first) == 1
    assert {(run.job, run.queue) for run in first + app.tick()} == {("charge", "mail"), ("refund", "default")}


def test_defaults_reach_tasks_that_do_not_set_the_option(load, make_app, clock):
    app = make_app("memory", clock=clock)
    app.task(name="plain")(lambda: 1 / 0)
    app.task(name="once", retry=1)(lambda: 1 / 0)
    load(FILE, "jobs.toml", app=app)
    app.enqueue_many("plain", [{}] * 20)
    app.enqueue("once")
    app.tick()
    waits = {run.due_at - run.started_at for run in app.runs(task="plain")}
    assert len(waits) > 10
    assert timedelta(seconds=50) <= min(waits) < timedelta(seconds=100) < max(waits) <= timedelta(seconds=150)
    assert app.runs(task="once")[0].state == "failed"


def test_a_pool_in_the_file_outranks_the_code(load, make_app, clock):
    app = make_app("memory", clock=clock)
    app.pool("bank", rate="1/h")
    app.task(name="pay", pool="bank")(lambda: None)
    load('[pools.bank]\nrate = "3/h"\n', "jobs.toml", app=app)
    app.enqueue_many("pay", [{}] * 5)
    assert len(app.tick()) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('queues = "mail:many"', "bad slots 'many'"),
        ('queues = "mail=2"', "as in 'mail:2'"),
        ('queues = ["ocr", "* = 5"]', "follow a colon"),
        ("queues = []", "names no queue"),
        ("queues = { mail = true }", "bad slots True"),
        ('queue = "mail"', "did you mean 'queues'"),
        ("[defaults]\ntimeuot = 5", "did you mean 'timeout'"),
        ('[defaults]\nmisfire = "all"', "an option of jobs"),
        ("[defaults]\nretry = { jitter = 25 }", "a fraction from 0 to 1"),
        ('[defaults]\nretry = { on = ["OSError"] }', "in the code that registers the task"),
        ("[pools]\nconcurrency = 1", r"\[pools.NAME\]"),
        ("[pools.bank]", "a concurrency, a rate or both"),
        ("[pools.bank]\nconcurency = 1", "did you mean 'concurrency'"),
        ("[pool.bank]\nconcurrency = 1", "did you mean 'pools'"),
    ],
)
def test_a_bad_setting_or_pool_refuses_the_file(load, content, cause):
    with pytest.raises(BadInput, match=cause):
        load(content, "jobs.toml").jobs()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('pool = "bnak"', "did you mean 'bank'"),
        ('queue = "a,b"', "no comma"),
        ('queues = "mail"', "did you mean 'queue'"),
        ('retry = { jitter = "1m" }', "a fraction"),
    ],
)
def test_a_bad_job_is_left_out(load, line, cause):
    app = load(f'{FILE}\n[jobs.bad]\nevery = "1m"\ncommand = "true"\n{line}\n', "jobs.toml")
    assert [job.name for job in app.jobs()] == ["charge", "refund", "scan"]
    (problem,) = problems(app)
    assert "[jobs.bad]" in problem and cause in problem
