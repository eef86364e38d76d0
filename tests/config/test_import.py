import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support import ROOT
from tocsin.cli import cli
from tocsin.scheduler.files import problems, warnings

CASES = Path(__file__).parent / "crontabs"


def tocsin(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def meaning(app):
    commands = {
        name: vars(task.function) for name, task in app._runtime.declarations.current.overlay.registry.tasks.items()
    }
    return app._runtime.declarations.current.catalog.manifest, commands


@pytest.mark.parametrize(("name", "code"), [("user", 0), ("system", 0), ("messy", 2)])
def test_the_toml_declares_the_same_jobs(load, name, code):
    crontab, system = CASES / f"{name}.crontab", name == "system"
    result = tocsin("import", crontab, "--tz", "Asia/Tokyo", *["--system"] * system)
    original = load(crontab.read_bytes(), system=system, tz="Asia/Tokyo")
    imported = load(result.stdout, "tocsin.toml")
    assert result.exit_code == code
    assert problems(imported) == []
    assert meaning(imported) == meaning(original)
    assert len(result.stderr.splitlines()) == len(problems(original) + warnings(original))


def test_what_the_toml_says():
    Path("crontab").write_text('A=1\n30 2 * * * cat "é" \\%%input\n')
    (table,) = tomllib.loads(tocsin("import", "crontab").stdout)["jobs"].values()
    assert table == {
        "schedule": "30 2 * * *",
        "tz": "UTC",
        "command": 'cat "é" %',
        "stdin": "input\n",
        "cwd": "~",
        "env": {"A": "1"},
        "retry": 1,
        "recover": False,
        "wait_for_output": False,
    }


@pytest.mark.parametrize(("arguments", "cause"), [(["absent"], "No such file"), ([".", "--tz", "Mars"], "Mars")])
def test_bad_input(arguments, cause):
    result = tocsin("import", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_the_example_crontab(load, clock):
    app = load((ROOT / "examples/crontab").read_bytes())
    runs = app.tick()
    clock.advance("6h")
    runs += app.tick()
    assert problems(app) + warnings(app) == []
    assert [run.state for run in runs] == ["succeeded"] * 4
    assert {"2", "Good", "started"} < {run.output.split()[0] for run in runs}


def test_the_example_toml(load, clock):
    app = load((ROOT / "examples/tocsin.toml").read_bytes(), "tocsin.toml")
    assert [(run.job, run.state) for run in app.tick()] == [("disk-space", "succeeded")]
    clock.advance("2d")
    app.tick()
    assert problems(app) + warnings(app) == []
    assert Path("report.txt").read_text() == "".join(f"Report for 2027-01-0{day}T02:30:00+01:00\n" for day in (4, 5))
