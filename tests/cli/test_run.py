import json
import re
import signal
import socket
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT, lines, wait_for

JOBS = """
import logging, os
from tocsin import Scheduler, Every

app = Scheduler(lease="5s")

@app.job("0 2 * * *", tz="Europe/Paris", run_on_start=True)
def reconcile():
    logging.getLogger("shop").warning("[bold]\\x1b[2J\\n2027-01-01 00:00:00 INFO    forged")

@app.task(exit_on_failure=True, retry=1)
def fatal():
    raise MemoryError
"""


@pytest.fixture(autouse=True)
def jobs_file(_clean_environment):
    Path("jobs.py").write_text(JOBS)


def messages(result):
    return [line[28:] for line in result.stderr.splitlines() if line[0].isdigit()]


def test_run_says_its_store_and_next_times_and_then_a_line_for_each_run(tocsin, tmp_path):
    store, due, own, ran, tally = messages(tocsin("run", "jobs.py", "--once"))
    assert store == f"using the store sqlite:///{tmp_path}/tocsin.db"
    assert re.fullmatch(r"job reconcile is next due at \S+ 0[23]:00:00 CES?T", due)
    assert own == r"shop: [bold]\x1b[2J"
    assert re.fullmatch(r"reconcile \(run \d+\) succeeded in .+", ran)
    assert tally == "1 run: 1 succeeded"


def test_a_one_shot_in_the_past_is_not_called_done_before_it_has_run(tocsin):
    Path("late.toml").write_text('[jobs.late]\nat = 2020-01-05T09:00:00Z\ncommand = "true"\n')
    first, second = (messages(tocsin("run", "late.toml", "--once"))[1:] for _ in range(2))
    assert (first[0], first[-1]) == ("job late is past due", "1 run: 1 succeeded")
    assert second == ["job late is done", "nothing was due"]


def test_the_next_times_are_those_of_the_new_declarations_and_are_capped(tocsin):
    tocsin("run", "jobs.py", "--once")
    Path("jobs.py").write_text(JOBS.replace("0 2 *", "15 7 *"))
    assert "07:15:00" in messages(tocsin("run", "jobs.py", "--once"))[1]
    Path("jobs.py").write_text(
        "from tocsin import Scheduler\napp = Scheduler()\nfor n in range(25): app.declare(f'j{n}', 't', '@yearly')"
    )
    said = messages(tocsin("run", "jobs.py", "--once"))
    assert sum("is next due" in line for line in said) == 20
    assert said[21].startswith("and 5 more")


def test_the_json_log_is_all_json(tocsin):
    records = [json.loads(line) for line in tocsin("run", "jobs.py", "--once", "--log", "json").stderr.splitlines()]
    [ran] = [record for record in records if record.get("event") == "run.succeeded"]
    assert (ran["job"], ran["level"], type(ran["run_id"])) == ("reconcile", "info", int)
    assert "shop" in {record["logger"] for record in records}


def test_warnings_join_the_json_log_and_alerts_go_where_the_flag_says(tocsin, make_app):
    more = """
import warnings

@app.task
def tell(alert):
    with warnings.catch_warnings(action="always"):
        warnings.warn(alert.text)
"""
    Path("jobs.py").write_text(JOBS.replace("exit_on_failure=True, ", "") + more)
    make_app().enqueue("fatal")
    log = tocsin("run", "jobs.py", "--once", "--log", "json", "--notify", "tell").stderr
    [warning] = [record for record in map(json.loads, log.splitlines()) if record["logger"] == "py.warnings"]
    assert "fatal failed: MemoryError" in warning["message"]


@pytest.mark.parametrize("way", ["flag", "variable", "key"])
def test_the_settings_of_a_fleet_and_its_alerts_are_given_in_any_way(tocsin, make_app, monkeypatch, way):
    settings = {"host": "db1", "each_host": True, "queues": "ocr:0,*", "defaults": {"retry": 1}}
    settings |= {"notify_on": "run.output", "web_url": "https://ops.example.com"}
    flags, keys = [], "notify = 'page'\n"
    for name, value in settings.items():
        text = value if isinstance(value, str) else json.dumps(value)
        if way == "flag":
            flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={text}"))
        elif way == "variable":
            monkeypatch.setenv(f"TOCSIN_{name.upper()}", text)
        else:
            keys += f"{name} = {json.dumps(value).replace(': ', ' = ')}\n"
    job = "schedule = '@yearly'\nrun_on_start = true\ncommand = 'echo no disk; exit 1'\n"
    Path("jobs.toml").write_text(f"{keys}[jobs.backup]\n{job}[jobs.scan]\n{job}queue = 'ocr'")
    tocsin("run", "jobs.toml", "--once", *flags)
    runs = make_app().runs()
    started = {run.job: run.state for run in runs if run.kind == "startup"}
    assert started == {"backup@db1": "failed", "scan@db1": "pending"}
    [alert] = [alert for run in runs if run.task == "page" for alert in run.args.values()]
    assert alert["event"] == "run.output" and alert["url"].startswith("https://ops.example.com/runs/")


def test_only_and_tasks_narrow_the_work_and_a_fatal_task_exits_75(tocsin, make_app):
    app = make_app()
    app.enqueue("fatal")
    tocsin("run", "jobs.py", "--once", "--only", "plan")
    assert {run.state for run in app.runs()} == {"pending"}
    tocsin("run", "jobs.py", "--once", "--only", "work", "--tasks", "reconcile")
    assert [run.task for run in app.runs() if run.state != "pending"] == ["reconcile"]
    assert "MemoryError" in tocsin("run", "jobs.py", "--once", code=75).stderr


def test_variables_disable_the_start_and_silence_the_log(tocsin, monkeypatch):
    monkeypatch.setenv("TOCSIN_ENABLED", "false")
    assert "nothing was started" in tocsin("run", "jobs.py").stderr
    assert not Path("tocsin.db").exists()
    monkeypatch.delenv("TOCSIN_ENABLED")
    monkeypatch.setenv("TOCSIN_LOG", "false")
    assert [line[:5] for line in messages(tocsin("run", "jobs.py", "--once"))] == ["shop:"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lease soon", "'soon'"),
        ("--tz Mars/Olympus", "'Mars/Olympus'"),
        ("--tasks reconcil", "did you mean 'reconcile'"),
        ("--only both", "--only"),
        ("--store redis://host", "'redis'"),
        ("--web eighty", "'eighty'"),
        ("--once --processes 2", "--processes"),
        ("--processes 2 --store memory", "memory"),
    ],
)
def test_a_bad_flag_is_refused_before_a_store_is_made(refused, flags, message):
    error = refused("run", "jobs.py", *flags.split())
    assert message in error
    assert "line" not in error
    assert not Path("tocsin.db").exists()


def test_the_demo_shows_its_dashboard_and_resumes_its_export_after_a_kill(processes):
    def said(process, pattern):
        return wait_for(lambda: re.search(pattern, "\n".join(lines(process.log))), timeout=60)

    first = processes.tocsin("run", ROOT / "examples/demo.py", "--web", 0)
    address = said(first, r"http://127\.0\.0\.1:\d+")[0]
    token = said(first, r"token=(\S+)")[1]
    request = urllib.request.Request(f"{address}/api/v1/jobs", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        assert b"measure_disk" in reply.read()
    said(first, "call_flaky_service .* will retry")
    said(first, "export: page 1 of")
    first.kill()
    second = processes.tocsin("run", ROOT / "examples/demo.py")
    said(second, r"resumes after page \d")
    said(second, r"ring \(run \d+\) succeeded")
    second.send_signal(signal.SIGINT)
    assert second.wait(30) == 0


def live(app):
    return {int(instance.host.rpartition(":")[2]) for instance in app.health().instances if instance.live}


def test_processes_are_restarted_and_stop_when_the_supervisor_is_killed(processes, make_app):
    app, supervisor = make_app(), processes.tocsin("run", "jobs.py", "--processes", 2)
    wait_for(lambda: len(live(app)) == 2 and app.runs(state="succeeded"), timeout=60)
    first = live(app)
    [worker] = [int(i.host.rpartition(":")[2]) for i in app.health().instances if not i.plan]
    supervisor.send_signal(signal.SIGHUP)
    psutil.Process(worker).kill()
    wait_for(lambda: live(app) - first, timeout=60)
    assert supervisor.log.read_text().count("starting it again") == 1
    assert [run.kind for run in app.runs()].count("startup") == 1
    children = psutil.Process(supervisor.pid).children()
    supervisor.kill()
    wait_for(lambda: not any(map(running, children)))
    assert live(app) <= {worker}  # the others signed off


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_fatal_task_stops_all_processes(processes, make_app):
    app, supervisor = make_app(), processes.tocsin("run", "jobs.py", "--processes", 2)
    wait_for(lambda: len(live(app)) == 2, timeout=60)
    app.enqueue("fatal")
    assert supervisor.wait(60) == 75
    assert app.health().instances == []


def test_sigterm_stops_all_processes_gracefully(processes, make_app):
    app, supervisor = make_app(), processes.tocsin("run", "jobs.py", "--processes", 2)
    wait_for(lambda: len(live(app)) == 2, timeout=60)
    supervisor.terminate()
    assert supervisor.wait(60) == 0
    assert app.health().instances == []


def test_a_first_start_that_is_refused_is_not_repeated(tocsin, capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        tocsin("run", "jobs.py", "--processes", 2, "--web", taken.getsockname()[1], code=1)
    assert capfd.readouterr().err.count("cannot serve the dashboard") == 1
