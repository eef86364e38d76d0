import json
import logging
import os
import sqlite3
import tarfile
import tracemalloc
from contextlib import closing

import psutil
import pytest

from tests.support import lines, wait_for
from tocsin import BadInput
from tocsin.actions import Shell
from tocsin.model.settings import Settings

FAMILY = "sleep 100 & echo $! >> pids; (sleep 100 & echo $! >> pids); echo $$ >> pids; wait"
STUBBORN = f"trap '' TERM; {FAMILY}"


def family(folder):
    wait_for(lambda: len(lines(folder / "pids")) == 3)
    return [int(pid) for pid in lines(folder / "pids")]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_output_and_exit_code_stay_with_the_run_on_every_database(store, make_app, clock):
    app = make_app(clock=clock)
    app.task(Shell(r"printf 'é\000\377\n'; echo oops >&2; exit 3"), name="work", retry=1).enqueue()
    [run] = app.tick()
    assert (run.state, run.exit_code, run.output) == ("failed", 3, "é\0\ufffd\noops\n")
    assert "exited with code 3" in run.reason


def test_facts_and_arguments_come_as_variables(app, clock, tmp_path):
    args = {"self": "$(touch hacked); `touch hacked`", "city": "Zürich"}
    app.job("0 2 * * *", name="报告", tz="Europe/Paris", args=args)(Shell("env", env={"PORT": 80}))
    app.tick()
    clock.advance("1h")
    [run] = app.tick()
    seen = dict(line.partition("=")[::2] for line in run.output.splitlines())
    assert json.loads(seen["TOCSIN_ARGS"]) == args
    assert (seen["TOCSIN_JOB"], seen["TOCSIN_RUN_ID"], seen["PORT"]) == ("报告", str(run.id), "80")
    assert seen["TOCSIN_SCHEDULED_FOR"] == "2027-01-04T02:00:00+01:00"
    assert not seen.keys() & {f"TOCSIN_{name.upper()}" for name in Settings.model_fields}
    assert not (tmp_path / "hacked").exists()


def test_folder_shell_and_input(run_once, tmp_path):
    (tmp_path / "sub").mkdir()
    run = run_once(Shell("echo $0; basename $PWD; wc -c", cwd=tmp_path / "sub", shell="bash", stdin="x" * 200_000))
    assert run.output.split() == ["bash", "sub", "200000"]


def test_another_user_gets_none_of_the_schedulers_secrets(run_once, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    run = run_once(Shell("id -un; echo $USER $PASSWORD", cwd="/", user="nobody"))
    if os.geteuid() == 0:
        assert run.output.split() == ["nobody", "nobody"]
    else:
        assert (run.state, run.reason) == ("failed", "only root can run a command as 'nobody'")


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (Shell("true", cwd="nowhere"), "No such file or directory: 'nowhere'"),
        (Shell("true", user="no-such-user"), "no user 'no-such-user'"),
        (Shell("true", shell="/no/shell"), "code 127"),
        (Shell("kill -9 $$"), "signal 9"),
        (Shell("true " + "x" * 3_000_000), "longer than this system"),
    ],
)
def test_a_failure_names_its_cause(run_once, action, cause):
    run = run_once(action, retry=1)
    assert run.state == "failed"
    assert cause in run.reason


@pytest.mark.parametrize(
    "options",
    [{"command": " "}, {"command": [None]}, {"command": "hunter2\0"}, {"env": {"A=hunter2": ""}}, {"env": {"A": None}}],
)
def test_bad_values_are_refused(options):
    with pytest.raises(BadInput) as refusal:
        Shell(**{"command": "true"} | options)
    assert "hunter2" not in str(refusal.value)


def test_a_run_lasts_while_a_background_child_holds_its_output(run_once):
    assert run_once(Shell("(sleep 0.2; echo late) & echo early")).output == "early\nlate\n"


def test_lines_are_logged_as_they_come_and_stay_text(app, caplog, tmp_path):
    caplog.set_level(logging.INFO, "tocsin")
    command = r"printf 'one\033[2J\r\n'; until [ -e go ]; do sleep 0.02; done; printf two"
    run = app.task(Shell(command), name="work").enqueue()
    with app:
        wait_for(lambda: f"work (run {run.id}): one [2J" in caplog.messages)
        (tmp_path / "go").touch()
        app.wait(run.id, 30)
    assert f"work (run {run.id}): two" in caplog.messages


@pytest.mark.parametrize("source", ["yes", "cat /dev/zero"])
def test_a_flood_costs_constant_memory_and_few_log_lines(app, run_once, caplog, source):
    caplog.set_level(logging.INFO, "tocsin")
    app.tick()
    tracemalloc.start()
    try:
        run = run_once(Shell(f"{source} | head -c 100000000; echo end"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (run.state, len(run.output), run.output[-4:]) == ("succeeded", 64 * 1024, "end\n")
    assert peak < 25_000_000
    assert len(caplog.messages) < 10_000
    assert "bytes of output not logged" in caplog.text


def test_a_timeout_sends_term_to_the_group_and_fails_even_a_clean_exit(run_once, tmp_path):
    run = run_once(Shell(f"trap 'echo tidied; exit 0' TERM; {FAMILY}"), timeout="1s", retry=1)
    assert (run.state, run.reason, run.output) == ("failed", "timeout", "tidied\n")
    assert not any(map(alive, family(tmp_path)))


def test_a_cancel_ends_the_group(app, tmp_path):
    run = app.task(Shell(FAMILY), name="work").enqueue()
    with app:
        pids = family(tmp_path)
        app.cancel(run.id)
        assert app.wait(run.id, 30).state == "cancelled"
        assert not any(map(alive, pids))


def test_stopping_ends_a_command_that_ignores_term(app, tmp_path):
    run = app.task(Shell(STUBBORN), name="work").enqueue()
    with app:
        pids = family(tmp_path)
    run = app.get_run(run.id)
    assert (run.state, run.attempt, run.exit_code) == ("pending", 0, -9)
    wait_for(lambda: not any(map(alive, pids)))


def test_a_lost_lease_ends_the_group(make_app, tmp_path):
    app = make_app("sqlite:///store.db", lease="2s", grace=0)
    run = app.task(Shell(STUBBORN), name="work", recover=False).enqueue()
    with app:
        pids = family(tmp_path)
        with closing(sqlite3.connect("store.db", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")  # the lease cannot be renewed meanwhile
            wait_for(lambda: not any(map(alive, pids)))
        assert app.wait(run.id, 30).reason == "interrupted"


PROGRAM = """
import os, sys, time
from tocsin import Scheduler
from tocsin.actions import Shell

app = Scheduler("memory", grace=0.1)
app.task(Shell(sys.argv[1]), name="work").enqueue()

@app.task
def fork():
    while not os.path.exists("pids"):
        time.sleep(0.01)
    if not os.fork():
        while not os.path.exists("over"):
            time.sleep(0.05)
        os._exit(0)
    open("forked", "w").close()

fork.enqueue()
app.serve()
"""


@pytest.mark.parametrize(("how", "command"), [("terminate", FAMILY), ("kill", STUBBORN)])
def test_the_group_ends_with_its_instance_though_a_fork_lives_on(processes, tmp_path, how, command):
    instance = processes.python("-c", PROGRAM, command)
    try:
        pids = family(tmp_path)
        wait_for((tmp_path / "forked").exists)
        getattr(instance, how)()
        instance.wait(30)
        wait_for(lambda: not any(map(alive, pids)))
    finally:
        (tmp_path / "over").touch()


def test_the_example(run_example):
    run = run_example("shell_job", "archive")
    with tarfile.open(f"archive-{run.id}.tar.gz") as archive:
        assert archive.getnames() == ["data"]
