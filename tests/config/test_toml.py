import logging
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tocsin import Cron, Every, Once, Scheduler, Timetable, TocsinError, days_of_week
from tocsin.scheduler.files import app_for_files, problems, warnings

GOOD = '\n[jobs.good]\nevery = "1m"\ncommand = "true"\n'


@pytest.fixture
def toml(load):
    return lambda text, **settings: load(text, "tocsin.toml", **settings)


def test_the_order_is_flag_argument_variable_file_default(monkeypatch):
    Path("a.toml").write_text("slots = 1\nmax_runs = 1\nmax_name = 1\nmax_depth = 1\nlease = 90")
    for name in ("SLOTS", "MAX_RUNS", "MAX_NAME"):
        monkeypatch.setenv(f"TOCSIN_{name}", "2")
    monkeypatch.setenv("TOCSIN_CONFIG", "a.toml")
    app = Scheduler(slots=3, max_runs=3)
    app._runtime.override(slots=4)
    settings = app._runtime.settings
    assert (settings.slots, settings.max_runs, settings.max_name, settings.max_depth) == (4, 3, 2, 1)
    assert (settings.lease, settings.grace) == (timedelta(seconds=90), timedelta(seconds=25))


def test_the_file_is_read_on_first_use(make_app, monkeypatch):
    app = make_app(config="later.toml")
    with pytest.raises(TocsinError, match=r"later\.toml cannot be read: No such file"):
        app.jobs()
    monkeypatch.setenv("BASE", "chosen")
    Path("later.toml").write_text('store = "sqlite:///${BASE}.db"' + GOOD)
    assert [job.name for job in app.jobs()] == ["good"]
    assert [path.name for path in Path().glob("*.db")] == ["chosen.db"]


def test_a_bad_bus_is_refused_by_the_constructor():
    with pytest.raises(TocsinError, match="bad AMQP URL"):
        Scheduler(bus="redis://127.0.0.1")


def test_an_outranked_setting_needs_no_variable(toml):
    assert len(toml('store = "${NOT_SET}"' + GOOD).jobs()) == 1


def test_a_file_target_names_the_program_unless_it_says_otherwise():
    Path("a.toml").write_text("")
    Path("b.toml").write_text('name = "shop"')
    assert [app_for_files([Path(file).absolute()])._runtime.settings.name for file in ("a.toml", "b.toml")] == [
        "a.toml",
        "shop",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('retension = "1d"', "unknown key 'retension': did you mean 'retention'"),
        ("[job.a]", "did you mean 'jobs'"),
        ('lease = "soon"', "lease: bad duration 'soon'"),
        ("slots = true", "not a number"),
        ('store = "oracle://me:hunter2@host/db"', "unknown database 'oracle'"),
        ('bus = "${NOT_SET}"', "'NOT_SET', which is not set"),
        ('bus = "redis://:hunter2@127.0.0.1"', "bad AMQP URL"),
        ("[[jobs]]", r"\[jobs.NAME\]"),
        ("[limits]\nmax_jobs = 1", r"\[limits.NAME\]"),
        ('\nsecret = "hunter2', "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (b"\n# caf\xe9", "line 2: this is not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_outside_the_jobs_refuses_the_file(toml, content, cause):
    with pytest.raises(TocsinError, match=rf"^tocsin\.toml.*{cause}") as error:
        toml(content, app=Scheduler()).jobs()
    assert "hunter2" not in str(error.value)
    assert not list(Path().glob("*.db"))


@pytest.mark.parametrize(
    ("keys", "schedule"),
    [
        ('schedule = "30 2 * * *"', Cron("30 2 * * *")),
        ('every = "5m"\nafter_finish = true', Every("5m", after_finish=True)),
        ("every = 90\nanchor = 2027-01-01", Every("90s", "2027-01-01")),
        ("at = 2027-01-05T09:00:00Z", Once("2027-01-05T09:00Z")),
        ("at = 2027-01-05T09:00:00", Once("2027-01-05T09:00")),
        ('days = { days_of_week = "mon-fri" }\ntimes = ["09:00"]', Timetable(days_of_week("mon-fri"), ["09:00"])),
    ],
)
def test_schedules(toml, keys, schedule):
    saved_on_windows = f'\ufeff[jobs."é"]\n\tcommand = "true"\n{keys}'.replace("\n", "\r\n")
    assert toml(saved_on_windows).get_job("é").schedule == schedule


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('shedule = "@daily"\ncommand = "x"', "unknown key 'shedule': did you mean 'schedule'?"),
        ('every = 60\ncommand = "x"\nretry = { atempts = 2 }', "did you mean 'attempts'?"),
        ('every = 60\ncommand = "x"\ntimezone = "UTC"', "did you mean 'tz'?"),
        ('every = 60\ncommand = "x"\nmisfire = "never"', "misfire"),
        ('every = 60\ncommand = "x"\nslots = 2', "above the first table"),
        ("every = 60\ncommand = 1", "bad command: give text"),
        ('every = 60\ncommand = "x"\nenv = { A = true }', "'A' in env"),
        ('every = 60\ncommand = "x"\nurl = "http://127.0.0.1"', "both command and url"),
        ('every = 60\ncommand = "x"\nsecret = "hunter2"', "secret goes with url"),
        ('every = 60\nurl = "http://127.0.0.1/hunter2/${NOT_SET}"', "'NOT_SET', which is not set"),
        ('every = 60\nurl = "http://127.0.0.1/hunter2/${"', "$${"),
        ('every = 60\ncommand = "x"\nnotify = "nosuch://hunter2"', "bad notify URL"),
        ('every = 60\ncommand = "x"\nneeds = ["bad"]', "cycle"),
        ('every = 60\ncommand = "x"\ntz = "Paris"', "Europe/Paris"),
        ('every = 60\nschedule = "@daily"\ncommand = "x"', "both schedule and every"),
        ('schedule = "5m"\ncommand = "x"', 'every = "5m"'),
        ('url = "http://127.0.0.1/"', "no schedule"),
        ("enabled = false", "overrides an unknown job 'bad'"),
        ("cleanup.enabled = false", "needs quotes"),
    ],
)
def test_a_bad_job_is_logged_once_and_the_rest_runs(toml, keys, cause, caplog):
    app = toml(f"[jobs.bad]\n{keys}{GOOD}")
    (problem,) = problems(app)
    assert problem.startswith("tocsin.toml, [jobs.bad]: ") and cause in problem and "hunter2" not in problem
    app.tick()
    app.tick()
    assert [job.name for job in app.jobs()] == ["good"]
    assert [record.message for record in caplog.records if record.levelno >= logging.ERROR] == [problem]


def test_overrides_change_schedule_zone_arguments_and_policy(toml, clock, caplog):
    app = toml("""
        [jobs.report]
        schedule = "0 9 * * *"
        args = { days = 7 }
        retry = 1
        [jobs.moved]
        tz = "Asia/Tokyo"
        [jobs.off]
        enabled = false
    """)
    app.jobs()  # a use before the code has declared its jobs

    @app.job(Cron("@monthly", tz="Europe/Paris"), args={"to": "sales", "days": 1}, retry=5)
    def report(to: str, days: int):
        raise ValueError(to, days)

    app.declare("moved", "other", Cron("0 12 * * *", tz="Europe/Paris"))
    app.declare("off", "other", "@daily")
    app.tick()
    assert "unknown job" not in caplog.text
    assert (app.get_job("moved").next_run_at.hour, app.get_job("off").state) == (3, "disabled")
    clock.advance("8h")
    (run,) = app.tick()
    assert (run.state, run.attempt, run.args) == ("failed", 1, {"to": "sales", "days": 7})


def test_an_override_moves_a_job_to_and_from_reboot(toml, load):
    (was_reboot,) = load("@reboot true").jobs()
    app = toml(f'[jobs.{was_reboot.name}]\nevery = "1h"\n[jobs.warm]\nschedule = "@reboot"', app=load("@reboot true"))
    app.job("@daily", name="warm")(lambda: None)
    assert [run.job for run in app.tick()] == ["warm"]


def test_a_bad_override_leaves_the_job_as_the_code_has_it(toml):
    app = toml('[jobs.report]\nargs = { days = "many" }\n[jobs.reprot]\n[jobs.other]\ncommand = "x"')

    @app.job("@daily", args={"days": 1})
    def report(days: int): ...

    app.declare("other", report, "@daily", {"days": 2})
    taken, arguments, misspelt = problems(app)
    assert "leave out command" in taken and "days='many'" in arguments and "did you mean 'report'?" in misspelt
    assert [job.args["days"] for job in app.jobs()] == [2, 1]


def test_a_job_of_a_task(toml, clock):
    app = toml('[jobs.a]\nevery = 60\ntask = "double"\nargs = { n = 2 }\n[jobs.b]\nevery = "1d"\ntask = "duble"')

    @app.task
    def double(n: int):
        return 2 * n

    app.tick()
    clock.advance(60)
    assert [run.result for run in app.tick()] == [4]
    (warning,) = warnings(app)
    assert "[jobs.b]" in warning and "did you mean 'double'?" in warning


def test_a_cycle_of_needs_loses_one_job(toml):
    app = toml("".join(f'[jobs.{a}]\nevery = 60\ncommand = "x"\nneeds = ["{b}"]\n' for a, b in ("ab", "bc", "ca")))
    (problem,) = problems(app)
    assert "[jobs.c]" in problem and "cycle" in problem


def test_limits_are_those_of_callers(toml):
    app = toml('[limits.bot]\ntasks = ["remind"]\nmax_jobs = 2')
    assert app.caller("ada", limits="bot").limits.max_jobs == 2


def test_variables_reach_a_call_and_nothing_secret_reaches_the_store(toml, load, make_app, clock, monkeypatch):
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            calls.append((self.path, self.headers["X-Token"], "webhook-signature" in self.headers))
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("BASE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TOKEN", "hunter22")
        app = toml(
            """
            [jobs.call]
            every = 60
            url = "${BASE}/${TOKEN}"
            method = "put"
            headers = { X-Token = "${TOKEN} $${TOKEN}" }
            secret = "whsec_${TOKEN}"
            call_timeout = "20s"
            [jobs.shell]
            every = 60
            command = 'test "${LOCAL}" = hunter22'
            env = { LOCAL = "hunter22" }
            """,
            app=load("KEY=hunter22\n* * * * * true hunter22%hunter22", app=make_app(clock=clock)),
        )
        app.tick()
        clock.advance(60)
        assert [run.state for run in app.tick()] == ["succeeded"] * 3
    assert calls == [("/hunter22", "hunter22 ${TOKEN}", True)]
    stored = b"".join(path.read_bytes() for path in Path().glob("tocsin.db*"))
    assert b"shell" in stored and b"hunter22" not in stored and b"127.0.0.1" not in stored


@pytest.mark.parametrize(("line", "cause"), [("slots =\xa03", "no-break space"), ("tz = “UTC”", "curly quotes")])
def test_a_character_pasted_from_a_page_is_pointed_out(load, line, cause):
    with pytest.raises(TocsinError, match=f"line 2.*{cause}"):
        load(f"# first\n{line}\n", "a.toml").jobs()
