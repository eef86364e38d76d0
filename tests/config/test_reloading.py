import logging
import signal
from pathlib import Path

import pytest

from tests.support import lines, wait_for
from tocsin import Every
from tocsin.scheduler import files
from tocsin.scheduler.files import problems, reloading


def job(name, command="true", every="1h"):
    return f'[jobs.{name}]\nevery = "{every}"\ncommand = "{command}"\n'


def states(app):
    app.tick()
    return {job.name: job.state for job in app.jobs()}


def active(app):
    return {name for name, state in states(app).items() if state == "active"}


@pytest.fixture
def save(caplog, monkeypatch):
    """Writes a file, and gives what the reload logs about it."""
    monkeypatch.setattr(files, "POLL_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "tocsin")

    def save(name, text):
        caplog.clear()
        Path("draft").write_text(text)
        Path("draft").replace(name)
        return wait_for(lambda: [r.getMessage() for r in caplog.records if r.threadName == "tocsin-files"])[0]

    return save


def test_jobs_come_change_and_go_and_the_unchanged_keep_their_place(store, make_app, load, save, clock):
    app = load(job("same") + job("changed") + job("gone"), "a.toml", app=make_app(clock=clock))
    with reloading(app):
        app.tick()
        clock.advance("90m")
        app.tick()
        due = app.get_job("same").next_run_at
        assert save("a.toml", job("new") + job("changed", "echo anew") + job("same")) == "reloaded a.toml"
        assert states(app) == {"same": "active", "changed": "active", "new": "active", "gone": "retired"}
        assert (app.get_job("same").next_run_at, app.stats("same").runs) == (due, 1)
        clock.advance("30m")
        assert {run.job: run.output or "" for run in app.tick()} == {"same": "", "changed": "anew\n"}


@pytest.mark.parametrize("restored", [False, True])
def test_a_deleted_line_is_retired_when_the_last_stale_copy_goes(store, make_app, load, save, restored):
    kept, gone = "@yearly kept\n", "@yearly gone\n"
    edited = load(kept + gone, app=make_app(name="cron"))
    stale = load(kept + gone, "copy", app=make_app(name="cron"))
    edited.start()
    stale.start()

    def programs():
        return {job.name.split("-")[0]: job.state for job in edited.jobs()}

    with reloading(edited):
        save("crontab", kept + "@yearly new\n")
        wait_for(lambda: "new" in programs())
        assert programs()["gone"] == "active"
        if restored:
            save("crontab", kept + gone)
            wait_for(lambda: programs()["new"] == "retired")
    stale.stop()
    edited.stop()
    assert programs()["gone"] == ("active" if restored else "retired")


@pytest.mark.parametrize("text", ["[jobs.a", 'stor = "x"', "# no task a", ""])
def test_a_bad_file_keeps_what_it_had(load, save, text):
    app = load(job("a"), "a.toml")
    with reloading(app):
        app.tick()
        if "task" in text:  # good in itself, but this instance was told to work on that task
            app._runtime.override(tasks="a")
            app.tick()
        assert not save("a.toml", text).startswith("reloaded")
        assert active(app) == {"a"}
        save("a.toml", job("a") + job("b"))
        assert active(app) == {"a", "b"}


def test_a_missing_file_keeps_what_it_had(load, save, caplog):
    app = load(job("a"), "a.toml")
    with reloading(app):
        Path("a.toml").unlink()
        wait_for(lambda: "cannot be read" in caplog.text)
        assert active(app) == {"a"}


def test_an_entry_that_turned_bad_keeps_what_it_had_until_it_is_deleted(load, save):
    app = load(job("a"), "a.toml")
    with reloading(app):
        for other in ("b", "c"):
            save("a.toml", job("a", every="often") + job(other))
            assert active(app) == {"a", other}
            assert app.get_job("a").schedule == Every("1h")
            assert problems(app)[0].endswith("the job stays as it was")
        save("a.toml", job("c"))
        assert active(app) == {"c"}


def test_a_line_that_turned_bad_keeps_its_job_and_a_deleted_one_does_not(load, save):
    app = load("0 9 * * * backup --all\n0 9 * * * report\nnonsense\n")
    with reloading(app):
        backup, _ = sorted(active(app))
        for top in ("# moved\n\n\n", ""):
            save("crontab", f"{top}0 99 * * * backup --all\nnonsense\n")
            assert active(app) == {backup}
            assert f"{backup} stays as it was" in problems(app)[0]
        save("crontab", "nonsense\n")
        assert active(app) == set()


def test_removing_an_override_undoes_it(load, save):
    app = load("[jobs.a]\nenabled = false", "a.toml")
    app.declare("a", "task", "@daily")
    with reloading(app):
        assert states(app) == {"a": "disabled"}
        save("a.toml", "# nothing")
        assert states(app) == {"a": "active"}


def test_the_zone_is_reloaded_and_other_settings_wait(load, save, caplog):
    app = load(job("a"), "a.toml")
    with reloading(app):
        save("a.toml", 'tz = "Asia/Tokyo"\nslots = 3\n' + job("a"))
        wait_for(lambda: "a change of slots takes effect at the next start" in caplog.text)
        app.tick()
        assert (app.get_job("a").tz, app._runtime.settings.slots) == ("Asia/Tokyo", 100)


def test_sighup_reloads_at_once_even_an_empty_file(load, monkeypatch):
    monkeypatch.setattr(files, "POLL_SECONDS", 3600)
    app, handler = load(job("a"), "a.toml"), signal.getsignal(signal.SIGHUP)
    with reloading(app):
        assert active(app) == {"a"}
        Path("a.toml").write_text("")
        signal.raise_signal(signal.SIGHUP)
        wait_for(lambda: not active(app))
    assert signal.getsignal(signal.SIGHUP) == handler


def test_tocsin_run_reloads_without_disturbing_a_run_or_repeating_reboot(processes, make_app, tmp_path):
    out = tmp_path / "home" / "out"
    reboot = "@reboot echo began >> out; until [ -e go ]; do sleep 0.05; done; echo ended >> out\n"
    Path("crontab").write_text(reboot)
    process = processes.tocsin("run", "crontab")
    wait_for(lambda: lines(out))
    app = make_app()
    Path("crontab").write_text("@yearly added\n" + reboot)
    wait_for(lambda: len(app.jobs()) == 2)
    Path("crontab").write_text("@yearly added\n")
    process.send_signal(signal.SIGHUP)
    (retired,) = wait_for(lambda: [job for job in app.jobs() if job.state == "retired"])
    out.with_name("go").touch()
    process.terminate()
    assert process.wait(60) == 0
    assert lines(out) == ["began", "ended"]
    assert [run.state for run in app.runs(job=retired.name)] == ["succeeded"]
