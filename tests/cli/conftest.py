import os
import sys

import pytest
from typer.testing import CliRunner

from tocsin.cli import cli
from tocsin.scheduler.runtime import Runtime


@pytest.fixture
def tocsin(monkeypatch, tmp_path):
    """Runs a command in this process and checks its exit code. Each call imports its target afresh."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a file may be rewritten within the same second
    made, make = [], Runtime.__init__
    monkeypatch.setattr(Runtime, "__init__", lambda runtime, *given: make(runtime, *given) or made.append(runtime))

    def invoke(*arguments, code=0, stdin=None):
        before, imported = len(made), set(sys.modules)
        try:
            result = CliRunner().invoke(cli, [str(a) for a in arguments], input=stdin, catch_exceptions=False)
        finally:
            for name, module in [item for item in sys.modules.items() if item[0] not in imported]:
                if f"{tmp_path}{os.sep}" in str([vars(module).get(key) for key in ("__file__", "__path__")]):
                    del sys.modules[name]
            for runtime in made[before:]:
                runtime.backend.close()
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def refused(tocsin):
    """Runs a command that must fail with one message, and returns that."""

    def invoke(*arguments, code=2):
        result = tocsin(*arguments, code=code)
        assert result.stderr.count("Error: ") == 1
        assert "Traceback" not in result.output
        return result.stderr

    return invoke


@pytest.fixture
def past(make_app, clock):
    """A scheduler on the default store, with a clock of its own that is behind the commands'."""
    clock.set("2024-01-01T00:00:00Z")
    return make_app(clock=clock)
