"""The keys of a command in a TOML file."""

import os
from pathlib import Path

import pytest

from tests.support import wait_for
from tocsin.scheduler.files import problems, warnings

# It writes after the command has gone, which would kill it if its output were closed.
WORKER = "(until [ -e go ]; do sleep 0.02; done; echo late; echo again; echo alive >> worked) & echo started"


@pytest.fixture
def job(load):
    return lambda keys: load(f"[jobs.it]\nretry = 1\n{keys}", "tocsin.toml")


def once(app):
    app.run_now("it")
    [run] = app.tick()
    return run


def test_a_command_with_no_schedule_runs_only_when_asked_and_is_never_done(job, clock):
    app = job('command = "echo $TOCSIN_ARGS"')
    clock.advance("400d")
    assert app.tick() == []
    assert once(app).state == "succeeded"
    app.enqueue("it", {"n": 1})
    assert [run.output for run in app.tick()] == ['{"n":1}\n']
    stored = app.get_job("it")
    assert (stored.state, stored.next_run_at, stored.schedule.describe()) == ("active", None, "on demand")


def test_a_list_reaches_the_program_word_for_word(job):
    app = job("""command = ["printf", "<%s>", "a  b", "*; $(touch made)", "", 7, "é"]""")
    assert (once(app).output, Path("made").exists()) == ("<a  b><*; $(touch made)><><7><é>", False)
    run = once(job('command = ["no-such-program"]'))
    assert (run.state, run.exit_code) == ("failed", 127) and "no-such-program" in run.output


@pytest.mark.parametrize(
    ("codes", "code", "state"), [("[0, 24]", 24, "succeeded"), ("[0, 24]", 23, "failed"), ("[1]", 0, "failed")]
)
def test_success_codes(job, codes, code, state):
    run = once(job(f'command = "exit {code}"\nsuccess_codes = {codes}'))
    assert (run.state, run.exit_code) == (state, code)


def test_a_command_that_inherits_nothing_still_finds_its_programs(job, monkeypatch):
    monkeypatch.setenv("PRIVATE", "mine")
    run = once(job('command = ["env"]\ninherit_env = false\nenv = { OWN = 1 }'))
    variables = dict(line.split("=", 1) for line in run.output.splitlines())
    assert "PRIVATE" not in variables
    assert (variables["PATH"], variables["OWN"], variables["TOCSIN_JOB"]) == (os.environ["PATH"], "1", "it")


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_env_files_are_read_for_each_run_in_order_and_expand_nothing(job, saved):
    Path("a.env").write_bytes(saved('# note\n\nexport A = "x\ny"\n\tB=p$HOME${A}#1 # note\nC=1\nD=1').encode())
    Path("home/b.env").write_text("C=2\nD=2")
    keys = 'env_file = ["a.env", "~/b.env"]\nenv = { D = 3 }\n'
    app = job(keys + """command = 'printf "%s|" "$A" "$B" "$C" "$D" > seen'""")
    once(app)
    assert (Path("seen").read_bytes(), warnings(app)) == (b"x\ny|p$HOME${A}#1|2|3|", [])
    Path("home/b.env").write_text("C='é'", encoding="utf-8")
    once(app)
    assert Path("seen").read_bytes().endswith("|é|3|".encode())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read: No such file"),
        (b'A=1\n\n\nB="hunter2', "line 4: write NAME=value"),
        (b"hunter2", "line 1: write NAME=value"),
        (b"B: hunter2", "line 1: write NAME=value"),
        (b";B=hunter2", "line 1: a name has only"),
        ("B=\u201chunter2\u201d".encode(), "line 1: the value starts with a curly quote"),
        ("B=hunter2".encode("utf-16"), "save it as UTF-8"),
        pytest.param(b"B=hunter2" * 200_000, "over the limit", id="large"),
    ],
)
def test_a_bad_env_file_is_warned_of_and_fails_the_run_without_showing_its_text(job, content, cause):
    if content is not None:
        Path("a.env").write_bytes(content)
    app = job('command = "touch ran"\nenv_file = "a.env"')
    [warning], run = warnings(app), once(app)
    assert cause in warning and cause in run.reason and not Path("ran").exists()
    assert "hunter2" not in f"{warning} {run.errors}"


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ('command = "x"\nenv = { PGPASSWORD = "${DB_PASSWORD}" }', "env_file"),
        ('command = "x"\nenv = { PATH = "$PATH:/opt/bin" }', "env expands no variable"),
        ('command = ["ls", "$HOME"]', "no shell expands"),
        ('command = "x"\ncwd = "${HOME}/shop"', "cwd expands no variable"),
        ('command = ["sh", "-ec", "ls $HOME"]\nenv = { PRICE = "5$" }', None),
    ],
)
def test_a_variable_that_nothing_will_expand_gets_a_warning(job, keys, advice):
    assert [advice in warning for warning in warnings(job(keys))] == ([True] if advice else [])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("command = []", "it is empty"),
        ('command = ["ls", true]', "argument of the command"),
        ('command = ["ls"]\nshell = "bash"', "run by no shell"),
        ('command = "x"\nsuccess_codes = []', "success_codes"),
        ('command = "x"\nsuccess_codes = [256]', "success_codes"),
        ('command = "x"\ninherit_env = "no"', "true or false"),
        ('command = "x"\nenv_file = 1', "bad env_file"),
        ('task = "x"\nevery = "1m"\nenv_file = "a.env"', "goes with command"),
    ],
)
def test_bad_keys(job, keys, cause):
    assert [cause in problem for problem in problems(job(keys))] == [True]


def test_a_crontab_line_ends_with_its_command_and_what_it_left_lives_on(load, clock):
    app = load(f"HOME={Path.cwd()}\n* * * * * {WORKER}\n")
    app.jobs()
    try:
        for _ in range(2):
            clock.advance("1m")
            assert [(run.state, run.output) for run in app.tick()] == [("succeeded", "started\n")]
    finally:
        Path("go").touch()
    wait_for(lambda: Path("worked").exists() and Path("worked").read_text() == "alive\n" * 2)


def test_a_toml_command_waits_for_its_output_unless_told_not_to(job):
    try:
        assert once(job(f"command = '{WORKER}'\nwait_for_output = false")).output == "started\n"
    finally:
        Path("go").touch()
    assert once(job("command = '(sleep 0.2; echo late) & echo started'")).output == "started\nlate\n"
