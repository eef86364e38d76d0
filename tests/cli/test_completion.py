"""What a shell is offered when a name is being typed."""

import socket

import pytest
from typer.testing import CliRunner

from tocsin.cli import cli, completing


def offered(line):
    words = f"tocsin {line}"
    env = {"_TOCSIN_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    result = CliRunner().invoke(cli, [], prog_name="tocsin", env=env, catch_exceptions=False)
    assert result.stderr == ""
    return result.stdout.split()


def test_it_knows_jobs_tasks_and_queues(app, store, monkeypatch):
    monkeypatch.setattr(completing, "PATIENCE_SECONDS", 60)
    app.task(lambda: None, name="send", queue="mail")
    for name in ("night", "nightly", "noon", "n$(id)", "weekly"):
        app.add_job(name, "send", "@daily")
    assert offered("trigger n") == offered("show n") == ["night", "nightly", "noon"]
    assert offered("pause night") == ["night", "nightly"]
    assert offered("enqueue ") == offered("runs --task s") == ["send"]
    assert offered("pause --queue ") == ["default", "mail"]
    monkeypatch.delenv("TOCSIN_STORE")
    assert offered(f"edit --store {store} w") == ["weekly"]
    assert offered(f"edit --store {store} --namespace other w") == []


@pytest.mark.parametrize("options", ["", "--store nonsense", "--app noisy.py", "--app absent.py"])
def test_with_no_store_it_is_silent_and_makes_none(tmp_path, options):
    (tmp_path / "noisy.py").write_text("print('hello')\nraise SystemExit('no settings')\n")
    assert offered(" ".join(["trigger", *options.split(), ""])) == []
    assert not [*tmp_path.glob("*.db*")]


def test_it_does_not_wait_for_a_store_that_is_silent(monkeypatch):
    monkeypatch.setattr(completing, "PATIENCE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://nobody@127.0.0.1:{silent.getsockname()[1]}/none?connect_timeout=600"
        assert offered(f"trigger --store {url} ") == []
