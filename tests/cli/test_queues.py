"""Queues, pauses and the options of one run, from the command line."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from tests.faults.proxy import Proxy
from tests.support import wait_for
from tocsin.cli import pausing
from tocsin.scheduler.queries import Queries


@pytest.fixture
def shop(make_app):
    app = make_app()
    app.task(name="mail", queue="mail")(lambda to="": to)
    app.task(name="divide")(lambda: 1 / 0)
    app.tick()
    return app


def test_run_takes_its_queues_host_and_defaults_from_flags(tocsin, refused, make_app):
    Path("jobs.py").write_text(
        "from tocsin import Scheduler\n"
        "app = Scheduler(queues=['other'], host='in-code')\n"
        "app.task(name='divide')(lambda: 1 / 0)\n"
        "for queue in ('a', 'b', 'c'):\n"
        "    app.enqueue('divide', queue=queue)\n"
    )
    tocsin("run", "jobs.py", "--once", "--queues", "a:1", "--queues=c:0,*", "--host=web-1", '--defaults={"retry": 1}')
    found = {run.queue: (run.state, run.host and run.host.partition(":")[0]) for run in make_app().runs()}
    assert found == {"a": ("failed", "web-1"), "b": ("failed", "web-1"), "c": ("pending", None)}
    assert "bad slots 'x'" in refused("run", "jobs.py", "--queues", "a:x")
    assert "did you mean 'timeout'" in refused("run", "jobs.py", "--defaults", '{"timeuot": 1}')


def test_enqueue_takes_the_options_of_one_run(tocsin, refused, shop):
    def enqueue(*arguments):
        return shop.get_run(json.loads(tocsin("enqueue", *arguments, "--json").stdout)["id"])

    once = enqueue("divide", "--retry", 1, "--timeout", "5s", "--queue", "math", "--tag", "a", "--tag", "b c")
    slow = enqueue("divide", "--retry", '{"attempts": 2, "delay": "3h"}')
    stale = enqueue("mail", "--expires", "2020-01-01T00:00")
    first = enqueue("mail", "to=ada", "--key", "k", "--debounce", "2h", "--max-wait", "1h")
    again = enqueue("mail", "to=bob", "--key", "k", "--debounce", "2h", "--max-wait", "1h")
    assert (again.id, again.args, again.due_at) == (first.id, {"to": "bob"}, first.due_at)
    shop.tick()
    once, slow, stale = (shop.get_run(run) for run in (once, slow, stale))
    assert (once.state, once.queue, once.tags) == ("failed", "math", ["a", "b c"])
    assert slow.state == "pending" and slow.due_at - slow.started_at >= timedelta(hours=3)
    assert (stale.state, stale.reason) == ("skipped", "expired")
    assert "number of attempts" in refused("enqueue", "mail", "--retry", "often")
    assert "timeout" in refused("enqueue", "mail", "--timeout", "soon")
    assert "needs a key" in refused("enqueue", "mail", "--debounce", "1s")


def test_queue_and_tags_show_only_where_they_say_something(tocsin, shop):
    plain = shop.enqueue("divide")
    assert not {"QUEUE", "TAGS"} & {*tocsin("runs").stdout.split()}
    assert not {"Queue:", "Tags:"} & {*tocsin("show", plain.id).stdout.split()}
    tagged = shop.enqueue("mail", tags=["order:7", "eu"])
    assert {"QUEUE", "TAGS", "default", "order:7,"} <= {*tocsin("runs").stdout.split()}
    shown = " ".join(tocsin("show", tagged.id).stdout.split())
    assert "Queue: mail" in shown and "Tags: order:7, eu" in shown
    for flag, value, runs in [("--queue", "default", [plain]), ("--tag", "eu", [tagged]), ("--tag", "e", [])]:
        assert [run["id"] for run in json.loads(tocsin("runs", flag, value, "--json").stdout)] == [r.id for r in runs]


@pytest.mark.parametrize("kind", ["queue", "task"])
def test_pause_and_resume_a_queue_or_a_task(tocsin, refused, shop, kind):
    for _ in range(2):
        assert tocsin("pause", f"--{kind}", "mail", "--actor", "ada").stdout == f"Paused the {kind} mail.\n"
    assert f"The {kind} mail is paused" in tocsin("enqueue", "mail").stderr
    assert f"The {kind} mail stays paused: `tocsin resume --{kind} mail`" in tocsin("resume", "--all").stdout
    assert "is not paused" in tocsin("resume", f"--{kind}", "mial").stdout
    assert shop.tick() == []
    assert tocsin("resume", f"--{kind}", "mail").stdout == f"Resumed the {kind} mail.\n"
    assert [run.state for run in shop.tick()] == ["succeeded"]
    assert "exactly one" in refused("pause", f"--{kind}", "mail", "--all")
    assert "--wait goes with" in refused("pause", "--all", "--wait")


def test_status_shows_queues_and_warnings_which_fail_only_strict(tocsin, make_app):
    app = make_app(queues="mail:20,ocr:0", host="web-1")
    app.task(name="scan", queue="ocr")(lambda: None)
    with app:
        assert "mail:20,ocr:0" in tocsin("status", "--strict").stdout
        assert "No live worker serves the queue ocr" in tocsin("enqueue", "scan").stderr
        app.cancel(app.runs()[0])
        assert "did you mean 'web-1'" in tocsin("pause", "--host", "web1").stderr
        assert "Warning: the host 'web1' is paused" in tocsin("status").stdout
        [finding] = json.loads(tocsin("status", "--strict", "--json", code=1).stdout)["findings"]
        assert (finding["level"], finding["code"], finding["subject"]) == ("warning", "host_paused", "web1")


def test_a_drain_fails_if_its_pause_is_lifted(tocsin, shop, monkeypatch):
    def count_running(*_):
        shop.resume(queue="mail")
        return 0

    monkeypatch.setattr(pausing, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(Queries, "count_running", count_running)
    assert "the queue mail is not drained" in tocsin("pause", "--queue", "mail", "--wait", code=1).stderr


def test_draining_a_host_waits_for_its_own_runs_only(tocsin, store, make_app, monkeypatch):
    gates, looks, count = {"web": threading.Event(), "web:2": threading.Event()}, [], Queries.count_running
    monkeypatch.setattr(pausing, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(Queries, "count_running", lambda *given: looks.append(count(*given)) or looks[-1])
    apps = {host: make_app(host=host) for host in gates}
    for host, app in apps.items():
        app.task(name=host)(lambda host=host: gates[host].wait(60))
        app.start()
    app = apps["web"]
    ours, theirs = (app.enqueue(host) for host in gates)
    wait_for(lambda: len(app.runs(state="running")) == 2)

    def finish_after_some_looks():
        wait_for(lambda: looks.count(1) > 3)
        held = app.enqueue("web")
        gates["web"].set()
        return held

    with ThreadPoolExecutor() as pool:
        held = pool.submit(finish_after_some_looks)
        assert "The host web has nothing running." in tocsin("pause", "--host", "web", "--wait").stdout
    assert [app.get_run(run).state for run in (ours, theirs, held.result())] == ["succeeded", "running", "pending"]
    gates["web:2"].set()
    tocsin("resume", "--host", "web")
    assert app.wait(held.result(), 30).state == "succeeded"


def test_pausing_a_misspelt_queue_warns(tocsin, shop):
    assert "did you mean 'mail'" in tocsin("pause", "--queue", "mial").stderr
    assert tocsin("pause", "--queue", "mail").stderr == ""


def test_run_says_which_queues_it_serves(processes):
    Path("jobs.py").write_text("from tocsin import Scheduler\napp = Scheduler()\n")
    process = processes.tocsin("run", "jobs.py", "--once", "--queues", "mail:2,ocr")
    assert process.wait(60) == 0 and "serving the queues mail:2,ocr" in process.log.read_text()


@pytest.mark.parametrize("database", ["postgres"])
def test_waiting_outlasts_an_outage_of_the_store(store, make_app, processes):
    app, go_on = make_app(host="web"), threading.Event()
    app.task(name="slow")(lambda: go_on.wait(90))
    with app, Proxy(store, 5432) as proxy:
        waiting = processes.tocsin("enqueue", "slow", "--wait", TOCSIN_STORE=proxy.url)
        wait_for(lambda: app.runs(state="running"))
        draining = processes.tocsin("pause", "--host", "web", "--wait", TOCSIN_STORE=proxy.url)
        wait_for(lambda: "Waiting for 1 run" in draining.log.read_text())
        with proxy.cut():
            wait_for(lambda: all("the store" in each.log.read_text() for each in (waiting, draining)))
            go_on.set()
        assert (waiting.wait(60), draining.wait(60)) == (0, 0)
    assert "waiting for the store to come back" in waiting.log.read_text()
