"""Folders of crontabs, names of one's own, and other schedulers' lines and keys."""

import json
import tomllib
from pathlib import Path

import pytest

from tests.support import wait_for
from tocsin.config.programs import real_program
from tocsin.scheduler import files


def write(**texts):
    Path("tabs").mkdir(exist_ok=True)
    for name, text in texts.items():
        Path("tabs", name).write_text(text)


def named(name, line="@daily true"):
    return f"# tocsin-name: {name}\n{line}\n"


def checked(tocsin, *targets, code=0):
    result = tocsin("check", *targets, "--json", "--tz", "UTC", code=code)
    return {job["name"]: job for job in json.loads(result.stdout)}, result.stderr


def test_a_folder_has_the_files_that_cron_would_choose(tocsin):
    write(a="CRON_TZ=Asia/Tokyo\n" + named("one"), b_2=named("two"))
    write(**{name: named("left out") for name in ("a~", "a.dpkg-old", ".a", "backup.cron")})
    Path("tabs/deeper").mkdir()
    jobs, said = checked(tocsin, "tabs")
    assert {name: job["tz"] for name, job in jobs.items()} == {"one": "Asia/Tokyo", "two": "UTC"}
    assert said.count("Warning") == 1 and "'backup.cron' is left out" in said


def test_a_fault_in_one_file_leaves_the_others(tocsin):
    write(a=named("one"), b="\0", c="61 * * * * true\n" + named("one") + named("two"))
    jobs, said = checked(tocsin, "tabs/", code=2)
    assert jobs.keys() == {"one", "two"}
    assert all(part in said for part in ("tabs/b is not UTF-8", "tabs/c, line 1", "c, line 3: the name 'one' is taken"))


def test_a_folder_with_a_modules_name_is_still_the_module(tocsin):
    write(a=named("from the folder"))
    Path("tabs.py").write_text("import tocsin\napp = tocsin.Scheduler()\napp.declare('from code', 'x', '@daily')")
    assert checked(tocsin, "tabs")[0].keys() == {"from code"}
    assert checked(tocsin, "./tabs")[0].keys() == {"from the folder"}


def test_new_changed_and_deleted_files_are_noticed(make_app, clock, monkeypatch):
    monkeypatch.setattr(files, "POLL_SECONDS", 0.01)
    write(a=named("one"), b=named("two"), c=named("three"))
    app = files.app_for_files([Path("tabs")], app=make_app("memory", clock=clock, tz="UTC"))

    def active():
        app.tick()
        return {job.name: job.schedule.expression for job in app.jobs(state="active")}

    with files.reloading(app):
        assert active().keys() == {"one", "two", "three"}
        write(a=named("one", "@weekly false"), c="", d=named("four"))
        Path("tabs/b").unlink()
        wait_for(lambda: active() == {"one": "@weekly", "three": "@daily", "four": "@daily"})
        assert "tabs/c is empty" in files.problems(app)[0]


def test_a_name_goes_to_the_next_job_only(tocsin):
    text = '#Tocsin-Name :\t"nightly backup" \r\n\n# why\nA=1\n@daily true\n@daily true\n'
    Path("crontab").write_text(text + named("nightly backup") + named("") + "# tocsin-name: spare")
    jobs, said = checked(tocsin, "crontab", code=2)
    assert [name.partition("-")[0] for name in jobs] == ["nightly backup", "true"]
    assert all(part in said for part in ("already given on line 1", "line 9 needs a name", "'spare' has no job"))


def test_import_takes_files_and_folders(tocsin):
    write(a=named("one", "H H * * * flock /l backup") + "@daily true\n")
    Path("crontab").write_text("@daily true\n*/20 * * * * * * tick\n")
    Path("all.toml").write_text(tocsin("import", "tabs", "crontab", "./crontab", "--tz", "UTC").stdout)
    imported, direct = (checked(tocsin, *targets)[0] for targets in (["all.toml"], ["tabs", "crontab"]))
    assert len(direct) == 4
    assert {name: job["schedule"] for name, job in imported.items()} == {
        n: job["schedule"] for n, job in direct.items()
    }
    Path("cron.d").mkdir()
    Path("cron.d/x").write_text(named("x", "@daily nobody true"))
    assert tomllib.loads(tocsin("import", "cron.d").stdout)["jobs"]["x"]["user"] == "nobody"


def test_supercronics_seven_fields(tocsin):
    lines = ["*/2 * * * * * * echo", "0 30 9 * * mon-fri 2100-2101 echo", "0 9 * * * ls * 2027"]
    Path("crontab").write_text("\n".join(lines))
    assert [job["description"] for job in checked(tocsin, "crontab")[0].values()] == [
        "every 2 seconds (UTC)",
        "at 09:30 on Monday to Friday in 2100 and 2101 (UTC)",
        "at 09:00 every day (UTC)",
    ]


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("flock -n /tmp/a.lock /opt/backup.sh --token secret", "backup.sh"),
        ("/usr/bin/flock -w 10 /run/l -c 'cd /srv && python3 -u -m shop.report secret'", "shop.report"),
        ("cd /srv && timeout -k 5 1h nice -n 19 ionice -c3 pg_dump secret", "pg_dump"),
        ("sudo -u www TOKEN=secret uv run python sync.py", "sync.py"),
        ("python -c 'secret'", None),
        ("flock --unknown-option", None),
        ("flock -z secret /l backup", None),
        ("TOKEN='a secret b' flock /l backup", None),
        ("env TOKEN=a\\ secret backup", None),
    ],
)
def test_the_real_program_is_never_an_argument(command, program):
    assert real_program(command) == program


def test_listings_add_the_real_program(tocsin, make_app, clock):
    Path("crontab").write_text("@daily flock -n /tmp/l /opt/backup.sh\n")
    assert "flock-" in (said := tocsin("check", "crontab").stdout) and "line 1, runs backup.sh" in said
    files.app_for_files([Path("crontab")], app=make_app("sqlite:///tocsin.db", clock=clock)).tick()
    assert "backup.sh" in tocsin("jobs", "--store", "sqlite:///tocsin.db").stdout


TOML = """
[jobs.rule]
rrule = "FREQ=WEEKLY;INTERVAL=2"
start = 2100-01-05T16:00:00
blackout = [{ start = 2100-01-19, duration = "1d" }]
command = "true"
[jobs.event]
calendar = "Mon..Fri 09:00"
command = "true"
[jobs.quartz]
schedule = "0 0 12 ? * 2-6"
dialect = "quartz"
command = "true"
[jobs.doubtful]
schedule = "0 0 12 ? * 2-6"
command = "true"
[jobs.rate]
schedule = "rate(5 minutes)"
command = "true"
[jobs.union]
schedule = ["0 9 * * mon", { calendar = "Sat 10:00" }]
command = "true"
"""


def test_each_kind_in_toml(tocsin):
    Path("a.toml").write_text(TOML)
    jobs, said = checked(tocsin, "a.toml")
    assert [at[:10] for at in jobs.pop("rule")["next"]] == ["2100-01-05", "2100-02-02", "2100-02-16"]
    assert {name: job["description"].removesuffix(" (UTC)") for name, job in jobs.items()} == {
        "event": "at 09:00 on Monday to Friday",
        "quartz": "at 12:00 on Monday to Friday",
        "doubtful": "at 12:00 on Tuesday to Saturday",
        "rate": "every 5 minutes",
        "union": "at 09:00 on Monday; and at 10:00 on Saturday",
    }
    assert said.count("Warning") == 1 and "job 'doubtful'" in said


def test_an_unknown_key_gets_the_whole_list(tocsin):
    Path("a.toml").write_text('[jobs.a]\nzzz = 1\nevery = "1h"\ncommand = "true"')
    said = checked(tocsin, "a.toml", code=2)[1]
    assert "args, " in said and "url, user" in said and "…" not in said


@pytest.mark.parametrize(
    ("arguments", "first"),
    [
        (["FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=9"], "2027-01-29T09:00:00+00:00"),
        (["Sat 10:00 Asia/Tokyo"], "2027-01-02T10:00:00+09:00"),
        (["0 0 12 ? * 2", "--dialect", "quartz"], "2027-01-04T12:00:00+00:00"),
        (["cron(0 12 ? * 2 *)"], "2027-01-04T12:00:00+00:00"),
    ],
)
def test_next_reads_each_kind(tocsin, arguments, first):
    assert json.loads(tocsin("next", *arguments, "--after", "2027-01-01", "--json").stdout)[0] == first
