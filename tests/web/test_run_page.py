"""What a run's page tells: its attempts and their logs, its answers, and what it waits for."""

import logging
from pathlib import Path
from threading import Event

import pytest
from pydantic import BaseModel, SecretStr

from tests.support import wait_for
from tests.web.shop import links, on_each_database, words
from tocsin import Await, current
from tocsin.actions import Shell
from tocsin.model import starts


@on_each_database
def test_each_attempt_has_its_host_and_its_own_log(make_app, clock, store, client):
    run = None
    for host, command in [("one", "echo no disk; exit 1"), ("two", "exit 1"), ("three", "echo copied")]:
        app = make_app(clock=clock, host=host)
        app.task(Shell(command), name="backup", retry=1)
        run = app.retry(run) if run else app.enqueue("backup")
        app.tick()
    assert [start.log for start in app.get_run(run).starts] == [1, None, 2]
    latest = client.get(f"/runs/{run.id}")
    assert "Log 2 started on three:" in words(latest) and "copied" in words(latest) and "no disk" not in words(latest)
    first = client.get(*links(latest, ">Log 1<"))
    assert "Log 1 started on one:" in words(first) and "no disk" in words(first) and "copied" not in words(first)
    assert client.get(*links(first, "Whole log")).text == "no disk\n"
    assert "copied" in words(client.get(f"/runs/{run.id}?attempt=9"))


def test_a_log_is_shown_though_its_start_is_no_longer_kept(app, client, monkeypatch):
    monkeypatch.setattr(starts, "MAX_KEPT", 1)
    run = app.task(Shell("echo again; exit 1"), name="backup", retry=1).enqueue()
    app.tick()
    app.retry(run)
    app.tick()
    assert "Log 1 Whole log as text again" in words(client.get(f"/runs/{run.id}?attempt=1"))


def test_long_and_coloured_output_is_readable(app, client):
    ending = "\x1b[1;31m<b>bad\x1b[0m\x1b[2K \x1b[38;2;0;200;0mgood\r\nstill\x1b[m\n10%\r50%\r100%\n"
    Path("out").write_bytes("".join(f"line {number}\n" for number in range(20_000)).encode() + ending.encode())
    run = app.task(Shell("cat out"), name="noisy").enqueue()
    app.tick()
    page = client.get(f"/runs/{run.id}")
    assert "This is the end of a longer log. line 1" in words(page) and "line 0 " not in words(page)
    assert (
        '<span class="red bold">&lt;b&gt;bad</span> <span class="green">good</span>\n<span class="green">still'
        in page.text
    )
    assert "\n100%\n" in page.text and "50%" not in page.text and "\x1b" not in page.text
    whole = client.get(*links(page, "Whole log"))
    assert whole.headers["content-type"].startswith("text/plain")
    assert whole.text.startswith("line 0\n") and whole.text.endswith("line 19999\n<b>bad good\nstill\n100%\n")


def test_an_error_in_colour_shows_no_codes_on_any_page(app, client):
    @app.job("@daily", retry=1)
    def build():
        raise ValueError("\x1b[31mred\x1b[0m alert")

    run = app.run_now("build")
    app.tick()
    for path in ["/", "/runs", "/job?name=build", f"/runs/{run.id}"]:
        page = client.get(path)
        assert "ValueError: red alert" in words(page) and " [31m" not in page.text and "\x1b" not in page.text, path


def test_only_an_operator_sees_what_a_handler_logged(app, client, client_as):
    run = app.task(lambda: logging.getLogger("shop").info("an address"), name="export", logs=True).enqueue()
    app.tick()
    for path in (f"/runs/{run.id}", f"/runs/{run.id}/log"):
        assert "an address" in client.get(path).text and "an address" not in client_as("reader").get(path).text
    assert "Only an operator may read" in words(client_as("reader").get(f"/runs/{run.id}"))


class Release(BaseModel):
    approved: bool
    code: SecretStr


@pytest.mark.parametrize("keep_args", ["always", "never"])
def test_every_answer_is_shown_with_who_gave_it_but_without_its_secrets(app, clock, client_as, keep_args):
    @app.task(keep_args=keep_args)
    def deploy():
        asked = current().checkpoint or 0
        return None if asked == 2 else Await(asked + 1, fields=Release)

    run = deploy.enqueue()
    for actor, approved in [("ada", True), ("bob", False)]:
        app.tick()
        app.provide(run, {"approved": approved, "code": "hunter2"}, actor=actor)
    page = words(client_as("reader").get(f"/runs/{run.id}"))
    assert 'by bob {"approved": false' in page and 'by ada {"approved": true' in page and "hunter2" not in page
    app.tick()
    assert ("Answers" in words(client_as("reader").get(f"/runs/{run.id}"))) == (keep_args == "always")


def test_a_deadline_is_shown(app, client):
    asks = app.task(lambda: Await(None, fields=["ok"], timeout="2h"), name="ask").enqueue()
    stale = app.enqueue("ask", delay="1h", expires="3h")
    app.tick()
    assert "Without an answer it times out in 2h , at Mon 04 Jan 2027, 02:00" in words(client.get(f"/runs/{asks.id}"))
    assert "Asks for ok · times out in 2h" in words(client.get("/"))
    assert "it expires in 3h" in words(client.get(f"/runs/{stale.id}"))


def test_a_run_that_is_being_cancelled_says_so(app, client):
    let_go = Event()
    run = app.task(lambda: let_go.wait(30), name="slow").enqueue()
    with app:
        try:
            wait_for(lambda: app.get_run(run).state == "running")
            client.post(f"/runs/{run.id}/cancel")
            page = client.get(f"/runs/{run.id}")
            assert f"#{run.id} cancelling" in words(page) and ">Cancel<" not in page.text
            assert "slow cancelling" in words(client.get("/runs"))
        finally:
            let_go.set()


def test_a_pending_run_says_what_keeps_it(app, client):
    task = app.task(lambda: None, name="mail", queue="bulk", rate="1/h")
    _, held = task.enqueue(), task.enqueue()
    assert "No worker is live" in words(client.get(f"/runs/{held.id}"))
    app.tick()
    app.pause(queue="bulk")
    assert "Its queue bulk is paused. It waits for room under its limit" in words(client.get(f"/runs/{held.id}"))


def test_a_task_that_no_worker_has_any_more_is_not_offered(make_app, store, client):
    before = make_app()
    before.task(lambda: None, name="dropped")
    before.tick()
    run = before.enqueue("dropped")
    after = client.app.state.scheduler = make_app()
    after.task(lambda: None, name="kept")
    with after:
        assert links(client.get("/tasks"), ">Start<") == ["/task?name=kept"]
        assert "dropped no worker" in words(client.get("/tasks"))
        assert "No live worker has this task" in words(client.get("/task?name=dropped"))
        assert "No live worker has its task" in words(client.get(f"/runs/{run.id}"))
        assert "No live worker" not in words(client.get("/task?name=kept"))


def test_a_notice_is_left_out_once_it_is_no_longer_true(app, clock, client):
    app.task(lambda: None, name="quick")
    landing = client.post("/task?name=quick").headers["location"]
    assert "Queued." in words(client.get(landing))
    app.tick()
    assert "Queued." not in words(client.get(landing))


def test_the_page_of_a_run_that_has_just_started_looks_for_its_log_sooner(app, client):
    @app.task
    def peek() -> bool:
        return "data-growing" in client.get(f"/runs/{run.id}").text

    run = peek.enqueue()
    app.tick()
    assert app.get_run(run).result is True and "data-growing" not in client.get(f"/runs/{run.id}").text
