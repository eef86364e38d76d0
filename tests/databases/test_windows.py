"""What Windows lacks, taken away here."""

import signal
import sys
from pathlib import Path

import psutil

from tests.support import wait_for
from tocsin.config.crontab import parse_crontab

SUPERVISOR = """
import signal, subprocess, sys
from tocsin.cli import main

def send_signal(self, number, send=subprocess.Popen.send_signal):
    if number != signal.SIGTERM:
        raise ValueError(f"Unsupported signal: {number}")
    send(self, number)

subprocess.Popen.send_signal = send_signal
sys.argv[1:] = ["run", "jobs.py", "--processes", "2"]
main()
"""


def test_a_system_crontab_can_be_checked_without_accounts(monkeypatch):
    monkeypatch.setitem(sys.modules, "pwd", None)
    [warning] = parse_crontab("* * * * * root true", "crontab", system=True).warnings
    assert "POSIX" in warning


def test_ctrl_c_that_reaches_every_process_and_cannot_be_forwarded(processes, make_app):
    Path("jobs.py").write_text("from tocsin import Scheduler\napp = Scheduler()\napp.task(lambda: None, name='work')")
    supervisor, app = processes.python("-c", SUPERVISOR), make_app()
    wait_for(lambda: len(app.health().instances) == 2)
    for process in supervisor, *psutil.Process(supervisor.pid).children():
        process.send_signal(signal.SIGINT)
    assert supervisor.wait(30) == 0
    assert "Traceback" not in supervisor.log.read_text()
