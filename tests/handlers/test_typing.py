"""What type checkers make of a user's program."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

from tests.services import program
from tests.support import ROOT
from tocsin.model.policy import JOB_OPTIONS, RUN_OPTIONS, Policy
from tocsin.model.typed_options import JobOptions, TaskOptions

PROGRAM = Path(__file__).with_name("planted_mistakes.txt").read_text()
CHECKERS = {
    "mypy": ["mypy", "--strict", "--follow-imports=silent", f"--cache-dir={ROOT / '.mypy_cache/users'}"],
    "pyright": ["pyright", "--pythonpath", sys.executable],
}


def test_the_typed_options_are_the_real_ones():
    assert TaskOptions.__optional_keys__ == RUN_OPTIONS, "bring model/typed_options.py up to date"
    assert JobOptions.__optional_keys__ == JOB_OPTIONS, "bring model/typed_options.py up to date"
    typed = get_type_hints(JobOptions)
    for name, field in Policy.model_fields.items():
        if get_origin(field.annotation) is Literal:
            assert get_args(typed[name]) == get_args(field.annotation)


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_finds_the_planted_mistakes_and_nothing_else(checker, tmp_path, monkeypatch):
    if checker == "pyright":
        program("node")
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # or it looks for a newer release
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "pyrightconfig.json").write_text('{"reportUnnecessaryComparison": "error"}')
    said = subprocess.run([sys.executable, "-m", *CHECKERS[checker], "program.py"], capture_output=True, text=True)
    found = {int(line) for line in re.findall(r"program\.py:(\d+):(?:\d+ -)? error", said.stdout)}
    planted = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert sorted(found) == sorted(planted), said.stdout + said.stderr
