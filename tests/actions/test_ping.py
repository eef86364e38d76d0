from pathlib import Path

import pytest

from tests.support import wait_for
from tocsin import BadInput, Continue, Retry, current


def paths(server, count):
    wait_for(lambda: len(server.calls) >= count)
    return [call.path for call in server.calls]


def test_a_run_pings_its_first_start_and_its_end(app, server):
    @app.job("@daily", ping=f"{server.url}/check/?key=1", retry=Retry(2, delay=0))
    def work():
        if current().run_id != first.id:
            raise RuntimeError("broken")
        return None if current().checkpoint else Continue("half")

    @app.job("@daily", run_on_start=True)
    def unwatched():
        pass

    first = app.run_now("work")
    app.tick()
    app.run_now("work")
    assert app.tick()[0].attempt == 2
    assert paths(server, 4) == ["/check/start?key=1", "/check/?key=1", "/check/start?key=1", "/check/fail?key=1"]


def test_a_monitor_in_trouble_changes_no_run(app, server, caplog):
    server.reply = lambda call: (server.hang(call), (500, {}, []))[1]
    app.job("@daily", name="work", ping=f"{server.url}/hunter2", run_on_start=True)(lambda: None)
    assert [run.state for run in app.tick()] == ["succeeded"]
    server.released.set()
    wait_for(lambda: caplog.text.count("the ping of work failed") == 2)
    assert "hunter2" not in caplog.text


def test_pings_are_sent_before_the_process_exits(processes, server):
    program = f"""
import sys
from tocsin import Scheduler
app = Scheduler("memory")
app.job("@daily", name="unwatched")(lambda: None)
app.jobs()
assert "httpx2" not in sys.modules
app.job("@daily", name="work", ping="{server.url}/check", run_on_start=True)(lambda: None)
app.tick()
"""
    assert processes.python("-c", program).wait(60) == 0
    assert [call.path for call in server.calls] == ["/check/start", "/check"]


def test_a_file_gives_a_job_its_ping_and_the_store_never_sees_it(make_app, clock, server, monkeypatch):
    monkeypatch.setenv("CHECK", "hunter2")
    Path("a.toml").write_text(f'[jobs.work]\nping = "{server.url}/${{CHECK}}"')
    app = make_app(config="a.toml", clock=clock)
    app.job("@daily", name="work", run_on_start=True)(lambda: None)
    app.tick()
    assert paths(server, 2) == ["/hunter2/start", "/hunter2"]
    stored = b"".join(path.read_bytes() for path in Path().glob("tocsin.db*"))
    assert b"work" in stored and b"hunter2" not in stored


@pytest.mark.parametrize("url", ["127.0.0.1/hunter2", "http://127.0.0.1:port/hunter2", "http:///hunter2", True])
def test_a_bad_url_is_refused_where_it_is_given(app, url):
    with pytest.raises(BadInput, match="bad ping URL of the job 'work'") as refusal:
        app.declare("work", "task", "@daily", ping=url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("answer", ["OK (not found)", "OK (rate limited)"])
def test_a_ping_that_healthchecks_ignores_has_failed(app, server, caplog, answer):
    server.reply = lambda call: (200, {}, [answer.encode()])
    app.job("@daily", name="work", ping=f"{server.url}/hunter2", run_on_start=True)(lambda: None)
    with app:
        wait_for(lambda: caplog.text.count(answer) == 2)
        [warning] = app.health().warnings
        assert (warning.code, warning.subject) == ("ping_failed", "work")
        assert answer in warning and "hunter2" not in caplog.text + warning
        server.reply = lambda call: (200, {}, [b"OK"])
        app.run_now("work")
        wait_for(lambda: not app.health().warnings)
