"""Waiting on conditions, and running real processes."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
START = "2027-01-04T00:00:00Z"  # a Monday


def python_path(*folders):
    """A value for PYTHONPATH that keeps what it has."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def wait_for(condition, timeout=30):
    """The first true value that `condition()` gives."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def lines(path):
    """The complete lines of a file that another process is writing."""
    return path.read_text().split("\n")[:-1] if path.exists() else []


class Processes:
    """Starts Python programs in a folder, and ends those that are left."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def python(self, *arguments, **variables):
        """Its output is in the file `process.log`."""
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | {key: str(value) for key, value in variables.items()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        process.log = log
        self.started.append(process)
        return process

    def tocsin(self, *arguments, **variables):
        return self.python("-m", "tocsin", *arguments, **variables)

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
            print(f"--- {process.args}\n{process.log.read_text(errors='replace')[-5000:]}")
