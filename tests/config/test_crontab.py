import getpass
import random
from datetime import timedelta
from pathlib import Path

import pytest
import tzlocal

from tocsin import Cron, Limits, Refused, TocsinError
from tocsin.scheduler.files import problems, warnings

CASES = Path(__file__).parent / "crontabs"


def case(name):
    return (CASES / f"{name}.crontab").read_bytes()


def by_stem(app):
    return {job.name.rpartition("-")[0]: job for job in app.jobs()}


def names(app):
    return {job.name for job in app.jobs()}


def lines_of(messages):
    return [int(message.split("line ")[1].partition(":")[0]) for message in messages]


def output_of(app, clock):
    app.tick()
    clock.advance("1m")
    (run,) = app.tick()
    assert run.state == "succeeded", run.errors
    return run.output


def test_a_users_table(load):
    app = load(case("user"))
    assert problems(app) == []
    assert len(app.jobs()) == 10
    assert by_stem(app)["preheat"].schedule == Cron("30 4 * * tue-sat")
    mail, percent = warnings(app)
    assert mail.startswith("crontab, line 4: MAILTO") and "--notify" in mail
    assert percent.startswith("crontab, line 16:") and "\\%" in percent


def test_a_system_table(load):
    app = load(case("system"), system=True)
    jobs = by_stem(app)
    assert problems(app) == []
    assert len(jobs) == 11
    zones = [jobs[stem].tz for stem in ("morning-report", "settle-tickets", "renew-permits")]
    assert zones == ["UTC", "Europe/Paris", "America/Santiago"]
    assert jobs["quiet-probe"].schedule == Cron("*/5 * * * *")
    assert 10 <= int(jobs["fetch-tides"].schedule.expression.split()[0]) <= 40
    for word in ("MAILFROM", "'ferry'", "leading -", "-n is"):
        assert sum(word in warning for warning in warnings(app)) == 1
    assert any("--system" in warning for warning in warnings(load(case("system"))))


def test_a_messy_table(load):
    app = load(case("messy"))
    assert lines_of(problems(app)) == [7, 8, 9, 10, 11]
    assert by_stem(app).keys() == {"water-plants", "open-vents", "mist-ferns", "order-seeds"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('A="  x  "\nB = \'y z\'\nC=a # b\nD=$HOME\nE=\n* * * * * echo "$A|$B|$C|$D|$E"', "  x  |y z|a # b|$HOME|\n"),
        ("A=1\n* * * * * echo $A\nA=2", "1\n"),
        ("* * * * * cat%Hello,%%12\\% protein.%", "Hello,\n\n12% protein.\n"),
        ("* * * * * cat%a\\b", "a\\b\n"),
        ("* * * * * printf '\\%s\\n' 5\\%", "5%\n"),
        ("* * * * * cat; echo \\\\%in", "in\n\\\n"),
        ("SHELL=/bin/bash\n* * * * * echo $0 $SHELL", "/bin/bash /bin/bash\n"),
        ("* * * * * basename $PWD", "home\n"),
        ("HOME=/usr\n* * * * * pwd", "/usr\n"),
        ("-* * * * * -n -q echo café # remark", "café\n"),
        ("\ufeff*\t*\t*\t*\t*\techo a  b\r\n", "a b\n"),
        (b"# caf\xe9\n* * * * * echo ok", "ok\n"),
    ],
)
def test_commands_run_as_under_cron(load, clock, text, expected):
    assert output_of(load(text), clock) == expected


def test_a_command_has_the_variables_that_cron_sets(load, clock, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/zsh")
    for name in ("USER", "LOGNAME"):
        monkeypatch.delenv(name, raising=False)
    user = getpass.getuser()
    assert output_of(load("* * * * * echo $SHELL $USER $LOGNAME"), clock) == f"/bin/sh {user} {user}\n"


def test_accents_reach_a_command_under_an_ascii_locale(processes):
    Path("crontab").write_bytes("A=é\n@reboot (echo ü $A; cat) > out%ñ".encode())
    process = processes.tocsin("run", "--once", "crontab", LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0)
    assert process.wait(60) == 0
    assert Path("home/out").read_bytes() == "ü é\nñ\n".encode()


def test_a_no_break_space_in_a_command_is_pointed_out(load):
    (warning,) = warnings(load("0\xa09 * * * fine\n0 9 * * * ls\xa0-l"))
    assert warning.startswith("crontab, line 2: ") and "no-break space" in warning


def test_the_user_column(load, clock):
    assert output_of(load(f"* * * * * {getpass.getuser()} id -un", system=True), clock) == f"{getpass.getuser()}\n"


def test_a_failed_command_is_not_retried_and_a_repeated_line_runs_twice(load, clock):
    app = load("1 0 * * * false\n1 0 * * * false\n")
    app.tick()
    clock.advance("1m")
    assert [(run.state, run.attempt) for run in app.tick()] == [("failed", 1)] * 2


def test_the_zone_is_cron_tz_then_the_setting_then_the_hosts(load, monkeypatch):
    monkeypatch.setattr(tzlocal, "get_localzone_name", lambda: "Asia/Tokyo")
    text = "0 9 * * * a\nCRON_TZ=europe/paris\n0 9 * * * b\nCRON_TZ=\n0 9 * * * c"
    assert [job.tz for job in load(text).jobs()] == ["Asia/Tokyo", "Europe/Paris", "Asia/Tokyo"]
    assert [job.tz for job in load(text, tz="UTC").jobs()] == ["UTC", "Europe/Paris", "UTC"]


def test_lines_under_a_bad_zone_do_not_run_at_another_time(load):
    app = load("CRON_TZ=Europe/Pariss\n0 9 * * * a\nCRON_TZ=UTC\n0 9 * * * b")
    assert lines_of(problems(app)) == [1, 2]
    assert "Europe/Paris'?" in problems(app)[0]
    assert by_stem(app).keys() == {"b"}


def test_random_delay(load):
    app = load("0 9 * * * a\nRANDOM_DELAY=10\n0 9 * * * b")
    app.tick()
    delays = {run.job[0]: run.due_at - run.scheduled_for for run in app.runs()}
    assert timedelta() == delays["a"] < delays["b"] <= timedelta(minutes=10)


def test_random_ranges_spread_and_stay_in_range(load):
    app = load("".join(f"10~12 ~ * * * job{n}\n0~59/20 * * * * step{n}\n" for n in range(20)))
    minutes = {job.schedule.expression.split()[0] for job in app.jobs() if job.name.startswith("job")}
    assert minutes == {"10", "11", "12"}
    steps = {job.schedule.expression.split()[0] for job in app.jobs() if job.name.startswith("step")}
    assert len(steps) > 1 and steps <= {f"{first}-59/20" for first in range(20)}


def test_reboot_runs_at_each_start_and_at_no_other_time(store, make_app, load, clock):
    for _ in range(2):
        app = load("@reboot echo up", app=make_app(clock=clock))
        assert [(run.kind, run.output) for run in app.tick()] == [("startup", "up\n")]
        clock.advance("400d")
        assert app.tick() == []
        (job,) = app.jobs()
        assert (job.state, job.next_run_at, job.schedule.describe()) == ("active", None, "at each start")


def test_only_a_file_can_ask_for_reboot(load):
    app = load("@reboot true")
    (job,) = app.jobs()
    with pytest.raises(TocsinError, match="run_on_start"):
        app.add_job("copy", job.task, job.schedule)
    with pytest.raises(Refused) as refusal:
        app.caller("ada", limits=Limits([job.task])).create_job(task=job.task, schedule={"at_start": True})
    assert refusal.value.code == "bad_schedule"


def test_reboot_runs_on_the_instance_that_starts(store, make_app, load):
    def start(host):
        app = load(f"HOST={host}\n@reboot echo $HOST", app=make_app())
        app.start()
        return app

    app, _ = start("first"), start("second")
    assert sorted(app.wait(run.id, 30).output for run in app.runs()) == ["first\n", "second\n"]


def test_names_outlast_moves_and_changes_of_variables(load):
    lines = ["0 9 * * * backup a", "0 9 * * * backup b", "0 10 * * * backup a", "10~40 * * * * poll"]
    before = {job.name: job.schedule for job in load("\n".join(lines)).jobs()}
    moved = load("\n".join(["A=1", "@daily new", *(line.replace(" ", "\t", 3) for line in reversed(lines))]))
    assert len(before) == 4
    assert before.items() < {job.name: job.schedule for job in moved.jobs()}.items()


def test_the_same_line_in_two_files_is_two_jobs(load):
    assert len(names(load("@daily a", "second", app=load("@daily a", "first")))) == 2


@pytest.mark.parametrize(
    ("command", "stem"),
    [
        ("/usr/bin/pg_dump -p hunter2", "pg_dump"),
        ("PASS='a hunter2 b' mysql", "mysql"),
        ("PASS=a\\ hunter2 mysql", "job"),
        ("PASS=$(echo hunter2 x) mysql", "job"),
        ("cd /srv && /usr/bin/python3 tools/sync.py hunter2", "sync.py"),
        ("sh -c 'hunter2'", "sh"),
        ("curl https://example.com/hunter2", "curl"),
        ("7z a hunter2", "7z"),
    ],
)
def test_a_name_shows_the_program_alone(load, command, stem):
    assert by_stem(load(f"@daily {command}")).keys() == {stem}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0 9 * * * mysql -phunter2", "five time fields"),
        ("0 0 9 * * MON-FRI mysql -phunter2", "five time fields"),
        ("export PASS=hunter2", "export"),
        ("mysql -phunter2 a b c d", "neither a job"),
        ("@dayly mysql -phunter2", "'@daily'?"),
        ("@every 5m mysql -phunter2", "TOML"),
        ("@daily", "a command"),
        ("40~10 * * * * mysql -phunter2", "ends before"),
        ("0~60 * * * * mysql -phunter2", "outside 0-59"),
        ("RANDOM_DELAY=soon", "minutes"),
        ("@daily caf\udce9", "UTF-8"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_runs(load, line, cause):
    app = load(f"# first\n{line}\n@daily good".encode(errors="surrogateescape"))
    (problem,) = problems(app)
    assert problem.startswith("crontab, line 2: ") and cause in problem and "hunter2" not in problem
    assert by_stem(app).keys() == {"good"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"#" * 10_000_001, "10 MB"), ("@daily a".encode("utf-16"), "UTF-8"), (b"x\n" * 20_000, "bad lines")],
    ids=["large", "utf-16", "no crontab"],
)
def test_a_file_is_refused_whole(load, content, cause):
    with pytest.raises(TocsinError, match=cause):
        load(content).jobs()


def test_ten_thousand_lines_load(load):
    app = load("".join(f"{n % 60} {n // 60 % 24} * * * job {n}\n" for n in range(10_000)))
    assert (problems(app), len(app._runtime.declarations.current.catalog.manifest.jobs)) == ([], 10_000)


def test_any_damage_gives_jobs_or_problems(load):
    chance = random.Random(4)
    lines = [line for name in ("user", "system") for line in case(name).decode().splitlines()]
    damaged = []
    for line in chance.choices(lines, k=600):
        at = chance.randrange(len(line) + 1)
        insert = chance.choice([*"~%\\=\"'@-*/,# \t\x0c\x85²é", "9" * 5000, " -n", "CRON_TZ=UTC\n"])
        damaged += [line[:at] + insert + line[at + chance.choice([0, 1, 5, 200]) :], "CRON_TZ="]
    for system in (False, True):
        app = load("\n".join(damaged), system=system)
        assert len(problems(app)) > 100 and len(app._runtime.declarations.current.catalog.manifest.jobs) > 50
