"""Runs a past release, taken from this repository's history, or the current code, in child processes."""

import compileall
import io
import subprocess
import uuid
import zipfile
from pathlib import Path

import pytest

import tocsin
from tests.support import ROOT, lines, python_path, wait_for

RELEASE_1_0 = "d78f139b7a5d7148e23e52c26eb2d0f2b87b5e6a"
CURRENT = Path(tocsin.__file__).parent.parent

# An installed copy that won over PYTHONPATH would leave the current code testing itself.
CHECK_IMPORT = """
import os, pathlib, tocsin
wanted = os.environ["PYTHONPATH"].split(os.pathsep)[0]
assert pathlib.Path(tocsin.__file__).parent.parent.samefile(wanted), tocsin.__file__
"""
WORKER = """
import signal
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with app:
    print("the worker has started")
    while True:
        signal.pause()
"""


def unpack(commit, folder):
    """The `src` of that commit. Without it the test skips, even in CI, whose clone may be shallow."""
    try:
        git = subprocess.run(["git", "archive", "--format=zip", commit, "src"], cwd=ROOT, capture_output=True)
    except FileNotFoundError:
        pytest.skip(f"git is not installed, so commit {commit[:7]} cannot be read")
    if git.returncode:
        pytest.skip(f"the history with commit {commit[:7]} is missing: {git.stderr.decode(errors='replace').strip()}")
    zipfile.ZipFile(io.BytesIO(git.stdout)).extractall(folder)
    compileall.compile_dir(folder, quiet=1)  # or, with PYTHONDONTWRITEBYTECODE, each child would compile it
    return folder / "src"


class Version:
    """One version of Tocsin on one store. Its programs find the store in TOCSIN_STORE, and `name` in VERSION."""

    def __init__(self, name, source, store, processes):
        self.name = name
        self.processes = processes
        self.variables = {"VERSION": name, "PYTHONPATH": python_path(source), "TOCSIN_STORE": store}

    def start(self, program):
        """Starts the program's `app` as a worker, and returns its process once it is live."""
        worker = self._python(f"import sys\nfrom {self._module(program)} import app\n{WORKER}")
        wait_for(lambda: "the worker has started" in lines(worker.log) or worker.poll() is not None, 60)
        assert worker.poll() is None, worker.log.read_text()
        return worker

    def run(self, snippet, program=""):
        """What the snippet prints to standard output. It can use the program's names."""
        printed = self.processes.folder / f"printed-{uuid.uuid4().hex}.txt"
        redirect = f"import sys\nsys.stdout = open({str(printed)!r}, 'w', encoding='utf-8')"
        process = self._python(f"{redirect}\nfrom {self._module(program)} import *\n{snippet}")
        assert process.wait(60) == 0, process.log.read_text()
        return printed.read_text("utf-8")

    def _module(self, program):
        """A file, because a task with `process=True` must be importable."""
        name = f"program_{uuid.uuid4().hex}"
        (self.processes.folder / f"{name}.py").write_text(program, "utf-8")
        return name

    def _python(self, code):
        return self.processes.python("-c", CHECK_IMPORT + code, **self.variables)


def stop(worker):
    """Stops a worker gracefully, as a deploy does."""
    worker.terminate()
    assert worker.wait(60) == 0, worker.log.read_text()
