"""The manual's samples and the examples of 1.0 work on the current code.

The files in release_1_0/ stand for users' programs. If one fails, mend Tocsin and leave the file as it is.
"""

import asyncio
import json
import runpy
import shutil
import subprocess
import sys
import tarfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from kombu import Connection
from standardwebhooks import Webhook

from tests.services import server_url
from tests.support import START, lines, wait_for
from tocsin import Cron, Refused
from tocsin.testing import sandbox, simulate

MANUAL = Path(__file__).parent / "release_1_0/manual"
EXAMPLES = Path(__file__).parent / "release_1_0/examples"

# These pages assert nothing themselves, so this runs after their samples.
CHECKS = {
    "readme": """
from tocsin.testing import simulate
runs = simulate(app, "2m", start="2027-01-04T00:59:00Z")
assert {run.task for run in runs if run.state == "succeeded"} == {"refresh_rates", "reconcile", "send_email"}
assert [run.args["subject"] for run in runs if run.task == "send_email"] == ["Books closed on 04 January"]
""",
    "deploying": """
from fastapi.testclient import TestClient
with TestClient(api):
    assert [instance.live for instance in app.health().instances] == [True]
assert not any(instance.live for instance in app.health().instances)
""",
    "from_apscheduler": """
from zoneinfo import ZoneInfo
assert f"{app.get_job('report').next_run_at.astimezone(ZoneInfo('Europe/Paris')):%a %H:%M}" == "Mon 07:00"
assert (app.get_job("audit").next_run_at.year, app.get_job("audit").args) == (2100, {"team": "finance"})
""",
    "from_celery_beat": """
job = app.get_job("weekly_report")
assert (job.args, job.next_run_at.weekday(), job.next_run_at.hour) == ({"team": "sales"}, 0, 7)
""",
}


def test_the_samples_of_each_page(tmp_path):
    def run(page):
        program = page.read_text("utf-8") + CHECKS.get(page.stem, "")
        assert "assert " in program, f"{page.name} checks nothing"
        (folder := tmp_path / page.stem).mkdir()
        (folder / "samples.py").write_text(program, "utf-8")
        command = [sys.executable, "-c", "import samples"]
        return page.name, subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)

    with ThreadPoolExecutor(2) as pool:  # most of the time goes on starting Python
        ended = dict(pool.map(run, sorted(MANUAL.glob("*.py"))))
    assert len(ended) == 17
    failures = [f"--- {page}\n{process.stderr}" for page, process in ended.items() if process.returncode]
    assert not failures, "\n".join(failures)


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_agent_reminders(capsys):
    program = example("agent_reminders")
    app = program["app"]
    with sandbox(app, start=START) as clock:
        agent = app.caller("ada", limits="assistant", context={"chat": 7})
        with pytest.raises(Refused) as refusal:  # only the TOML file forbids this period
            agent.create_job("remind", {"every": "30m"}, {"note": "nag"})
        assert refusal.value.code == "too_frequent"
        job = agent.create_job("remind", {"cron": "0 * * * *"}, {"note": "drink"})
        app.approve(job.name)
        clock.advance("1h")
        assert [run.result for run in app.tick() if run.task == "remind"] == ["to ada in chat 7: drink"]
        program["SUSPENDED"].add("ada")
        clock.advance("1h")
        app.tick()
        assert app.get_job(job.name).state == "paused"
    assert "the account is suspended" in capsys.readouterr().out


@pytest.fixture
def take_message(monkeypatch):
    """Gives the examples a queue of their own, and takes a message from it."""
    monkeypatch.setenv("BROKER_URL", url := server_url("rabbitmq"))
    monkeypatch.setenv("QUEUE", queue := f"tocsin-test-{uuid.uuid4().hex}")
    with Connection(url) as connection:
        channel = connection.channel()
        channel.queue_declare(queue, durable=True, auto_delete=False)
        yield lambda: channel.basic_get(queue, no_ack=True)
        channel.queue_delete(queue)
        channel.exchange_delete(queue)


def test_amqp_job(take_message):
    [run] = simulate(example("amqp_job")["app"], "1d", start=START)
    message = take_message()
    assert (run.state, message.properties["message_id"]) == ("succeeded", str(run.id))
    body = json.loads(message.body)
    assert body.items() >= {"run_id": run.id, "job": "invoices", "args": {"currency": "EUR"}}.items()


def test_celery_job(take_message, processes):
    program = example("celery_job")
    with program["celery"]:
        [run] = simulate(program["app"], "1w", start=START)
    quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "--hostname", uuid.uuid4().hex]
    shutil.copy(EXAMPLES / "celery_job.py", processes.folder)
    worker = processes.python("-m", "celery", "-A", "celery_job:celery", "worker", "--pool", "solo", *quiet)
    wait_for(lambda: f"report for sales: task {run.result}, run {run.id}" in worker.log.read_text(), 60)
    worker.kill()  # or it would declare the queue again once that is deleted
    worker.wait()


def test_demo(monkeypatch):
    # The export would take a real second for each page.
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda delay, *more: sleep(0 if delay == 1 else delay, *more))
    runs = simulate(example("demo")["app"], "6s", start=START)
    last = {run.job: run for run in runs}
    assert {run.state for run in runs} == {"succeeded"}
    assert last["ring"].scheduled_for.second == 5
    assert "free_gb" in last["measure_disk"].result
    assert (last["call_flaky_service"].attempt, last["call_flaky_service"].result) == (3, "answered")
    assert (last["export"].checkpoint, last["export"].result) == (20, {"pages": 20})


def test_extract_load():
    runs = simulate(example("extract_load")["app"], "1d", start=START)
    assert [(run.job, run.result) for run in runs] == [("extract", None), ("load", 1)]
    assert lines(Path("staging/2027-01-04.csv")) == ["from,to", "2027-01-03 01:00:00+00:00,2027-01-04 01:00:00+00:00"]


def test_http_job(monkeypatch):
    secret, calls = "c2VjcmV0IGtleQ==", []

    class TwoPages(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.path, self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_response(200)
            if len(calls) == 1:
                self.send_header("X-Continuation", "2")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), TwoPages) as server:
        monkeypatch.setenv("SYNC_URL", f"http://127.0.0.1:{server.server_port}/sync")
        monkeypatch.setenv("SYNC_SECRET", secret)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            [run] = simulate(example("http_job")["app"], "1m", start="2027-01-04T00:30:00Z")
        finally:
            server.shutdown()
    assert run.state == "succeeded"
    assert [path for path, _, _ in calls] == ["/sync", "/sync?continuation=2"]
    assert [Webhook(secret).verify(body, headers) for _, body, headers in calls] == [{"batch": 500}] * 2


def test_invoicing():
    runs = simulate(example("invoicing")["app"], "31d", start="2027-01-01")
    assert runs[0].scheduled_for.isoformat() == "2027-01-29T17:00:00+00:00"
    assert [run.task for run in runs] == ["list_customers", "invoice", "invoice", "invoice", "summarise"]
    assert runs[-1].result == "January 2027: 3 invoices, 3760 EUR"


@pytest.mark.parametrize(("approved", "status"), [(True, "shipped"), (False, "declined")])
def test_order_approval(approved, status):
    app = example("order_approval")["app"]
    with sandbox(app):
        run = app.enqueue("order", {"item": "oven", "total": 4200})
        assert app.tick()[0].state == "awaiting_input"
        app.provide(run.id, {"approved": approved})
        assert app.tick()[0].result["status"] == status


def test_route_job():
    program = example("route_job")
    app = program["app"]
    with sandbox(app, start=START) as clock, TestClient(program["api"]) as client:
        assert client.post("/carts/sweep").status_code == 403
        clock.advance("1s")
        wait_for(lambda: "2027-01-04T00:00:01+00:00" in lines(Path("sweeps.log")))


def test_shell_job():
    [run] = simulate(example("shell_job")["app"], "1d", start=START)
    with tarfile.open(f"archive-{run.id}.tar.gz") as archive:
        assert archive.getnames() == ["data"]


@pytest.fixture
def run_file(processes, make_app, tmp_path):
    """Runs a file once from the command line, then each of its active jobs, and returns the store's scheduler."""

    def run(name):
        shutil.copy(EXAMPLES / name, tmp_path)
        command = ["run", name, "--once"]
        assert processes.tocsin(*command, HOME=tmp_path).wait(60) == 0
        app = make_app("sqlite:///tocsin.db")
        for job in app.jobs(state="active"):
            app.run_now(job.name)
        assert processes.tocsin(*command, HOME=tmp_path).wait(60) == 0
        return app

    return run


def test_crontab(run_file):
    app = run_file("crontab")
    assert [job.tz for job in app.jobs()] == ["Europe/Paris"] * 4
    assert app.runs(state="failed") == []
    printed = {run.output.split()[0] for run in app.runs(state="succeeded")}
    assert len(printed) == 4
    assert {"started", "Good", "2"} < printed


def test_toml(run_file):
    app = run_file("tocsin.toml")
    states = {job.name: job.state for job in app.jobs()}
    assert states == {"disk-space": "active", "nightly-report": "active", "clear-sessions": "disabled"}
    nightly = app.get_job("nightly-report")
    assert (nightly.tz, nightly.schedule) == ("Europe/Paris", Cron("30 2 * * *"))
    assert "startup" in {run.kind for run in app.runs("disk-space", state="succeeded")}
    assert Path("report.txt").read_text().startswith("Report for 2")
