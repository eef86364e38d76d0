"""Runs one measure in a process of its own, on a database of its own."""

import os
import statistics
import subprocess
import sys
import tempfile
import venv
from functools import cache
from pathlib import Path

from benchmarks.contenders import command
from tests.promises.versions import RELEASE_1_0, unpack
from tests.services import fresh_database

ROOT = Path(__file__).parent.parent
NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mysql": "MariaDB"}


@cache
def peers_python():
    """The peers are installed by name, in an environment of their own."""
    folder = ROOT / ".venv-peers"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    install = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", "benchmarks/peers.txt"]
    subprocess.run(install, cwd=ROOT, check=True)
    return python


def as_release_1_0(folder):
    """The variables under which a process imports release 1.0, from this repository's history."""
    return os.environ | {"PYTHONPATH": str(unpack(RELEASE_1_0, Path(folder)))}


def once(contender, measure, database, **options):
    """What the measure printed, as text."""
    python = peers_python() if contender in ("apscheduler", "dbos", "huey", "pgqueuer") else sys.executable
    with tempfile.TemporaryDirectory() as folder, fresh_database(database, folder) as url:
        module, variables = ("tocsin", as_release_1_0(folder)) if contender == "release_1_0" else (contender, None)
        arguments = command(module, measure, url, *(f"{name}={value}" for name, value in options.items()))
        return subprocess.check_output([python, *arguments], cwd=ROOT, env=variables, text=True)


def medians(trials, repeats):
    """Each trial's median. They take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [[float(trial()) for trial in trials] for _ in range(repeats)]
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]
