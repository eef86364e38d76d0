"""Jobs that each host has for itself, and forgetting a host."""

from pathlib import Path

import pytest

from tocsin import BadInput, Conflict, Fail, NotFound, Timetable, current
from tocsin.scheduler.files import app_for_files, problems

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def ran(app):
    return sorted(run.job for run in app.tick() if run.state == "succeeded")


def states(app):
    return {job.name: job.state for job in app.jobs()}


@pytest.mark.parametrize("options", [{}, {"concurrency": 1}, {"rate": "100/m"}])
def test_only_its_host_runs_a_job_and_one_that_is_down_holds_up_nothing(on, clock, options):
    one, twin, two = (on(host, "a", "b", options=options) for host in ("one", "one", "two"))
    one.tick(), two.tick()
    clock.advance("1h")
    assert (ran(one), ran(twin)) == (["a@one", "b@one"], [])
    clock.advance("10m")
    assert (ran(one), sorted(one.health().overdue)) == ([], ["a@two", "b@two"])
    assert (ran(two), one.health().overdue) == (["a@two", "b@two"], [])


def test_a_limit_counts_over_all_hosts_and_a_throttled_run_waits_for_its_own(on, clock):
    one, two = (on(host, "a", options={"rate": "1/m"}) for host in ("one", "two"))
    one.tick(), two.tick()
    clock.advance("1h")
    assert (ran(one), ran(two)) == (["a@one"], [])
    clock.advance("1m")
    one.run_now("a@one")
    assert (ran(one), ran(two)) == (["a@one"], [])
    clock.advance("1m")
    assert (ran(one), ran(two)) == ([], ["a@two"])


@on_sqlite
def test_a_host_retires_only_its_own_jobs_even_if_it_only_works(on):
    on("one", "a", "b").tick()
    on("two", "c").tick()
    app = on("one", "a", plan=False)
    app.tick()
    assert states(app) == {"a@one": "active", "b@one": "retired", "c@two": "active"}


@on_sqlite
def test_a_program_that_is_only_imported_gives_its_machine_no_job(on):
    app = on(None, "a")
    assert app.jobs() == []
    app.tick()
    assert [job.name.partition("@")[0] for job in app.jobs()] == ["a"]


@on_sqlite
def test_a_retry_stays_on_its_host_and_a_callable_schedule_is_found(on, clock):
    def declare(host):
        app = on(host, each_host=False)

        @app.job(Timetable(lambda day: True, ["01:00"]), each_host=True)
        def check():
            raise Fail(host)

        return app

    one, two = declare("one"), declare("two")
    one.tick()
    clock.advance("1h")
    [failed] = one.tick()
    one.retry(failed)
    assert (two.tick(), [run.reason for run in one.tick()]) == ([], ["one"])


@on_sqlite
def test_needs_means_the_same_hosts_job_and_else_the_shared_one(on, clock):
    def declare(host):
        app = on(host)
        app.declare("mirror", "work", "@hourly", each_host=False)
        app.declare("ship", "work", "@hourly", needs=["dump", "mirror"])

        @app.job("@hourly")
        def dump():
            if current().job == "dump@two":
                raise Fail("full")

        app.tick()
        return app

    one, two = declare("one"), declare("two")
    clock.advance("1h")
    assert (ran(two), ran(one)) == (["mirror"], ["dump@one", "ship@one"])
    assert [run.reason for run in one.runs(job="ship@two", state="skipped")] == ["dependency"]
    one.declare("report", "work", "@hourly", each_host=False, needs="dump")
    with pytest.raises(BadInput, match="dump@HOST"):
        one.tick()


@on_sqlite
def test_a_file_can_change_every_hosts_job_or_one_hosts(on):
    Path("t.toml").write_text("""
[jobs."rotate@two"]
timeout = "2h"
[jobs.rotate]
every = "1h"
command = "true"
timeout = "1h"
each_host = true
[jobs.a]
each_host = true
""")
    for host in "one", "two":
        app = on(host, "a", each_host=False, config="t.toml")
        app.tick()
        assert problems(app) == []
    found = {job.name: job.policy.get("timeout") for job in app.jobs()}
    assert found == {"a@one": None, "a@two": None, "rotate@one": "1h", "rotate@two": "2h"}


@on_sqlite
def test_a_command_is_a_task_of_its_host_unless_an_override_shares_it(on):
    Path("crontab").write_text("# tocsin-name: own\n@daily true\n# tocsin-name: shared\n@daily true\n")
    Path("t.toml").write_text('[jobs.shared]\neach_host = false\n[jobs.also]\nevery = "1h"\ntask = "own"')
    app = app_for_files([Path("crontab"), Path("t.toml")], app=on("one"))
    assert {job.name: job.task for job in app.jobs()} == {
        "own@one": "own@one",
        "shared": "shared",
        "also@one": "own@one",
    }


@on_sqlite
def test_what_has_no_one_host_is_refused(on, make_app):
    app = on("one", "a")
    with pytest.raises(BadInput, match="only a declared job"):
        app.add_job("b", "work", "@daily", each_host=True)
    with pytest.raises(NotFound, match="each host has its own, such as 'a@one'"):
        app.run_now("a")
    with pytest.raises(BadInput, match="an @ separates"):
        make_app(host="a@b")


def test_forgetting_a_host_retires_its_jobs_and_leaves_no_work_waiting_for_it(on, clock):
    one, two = on("one", "a"), on("two", "a")
    with two:
        with pytest.raises(Conflict, match="is not gone"):
            one.forget("two")
        two.pause(host="two")
    asked = one.run_now("a@two")
    with pytest.raises(NotFound, match="did you mean 'two'"):
        one.forget("twoo")
    assert (one.forget("two", actor="ops"), one.forget("two")) == (["a@two"], [])
    assert (states(one), one.get_run(asked).state) == ({"a@one": "active", "a@two": "retired"}, "cancelled")
    assert ("ops", "retire") in [(entry.actor, entry.action) for entry in one.audit("a@two")]
    with pytest.raises(Conflict, match="only the host 'two'"):
        one.retry(asked)
    clock.advance("2h")
    assert ran(one) == ["a@one"]
    assert (one.health().overdue, [each for each in one.health().warnings if "two" in each]) == ([], [])
    assert ran(two) == ["a@two"]


def test_the_name_pauses_every_hosts_job_later_ones_included(on, clock):
    one = on("one", "a", "ab")
    one.tick()
    one.pause("a", until="3h")
    on("two", "a").tick()
    assert states(one) == {"a@one": "paused", "a@two": "paused", "ab@one": "active"}
    one.resume("a@two")
    on("two", "a").tick()
    assert (states(one)["a@one"], states(one)["a@two"]) == ("paused", "active")
    clock.advance("3h")
    on("three", "a").tick()
    assert set(states(one).values()) == {"active"}
    one.pause("a")
    one.resume("a")
    on("four", "a").tick()
    assert set(states(one).values()) == {"active"}


@on_sqlite
def test_the_name_overrides_every_hosts_job_later_ones_included(on, clock):
    def timeouts():
        return [job.policy.get("timeout") for job in one.jobs()]

    one = on("1", "a")
    one.tick()
    one.update_job("a", timeout="1h")
    one.update_job("a", timeout="2h", until="30m")
    on("2", "a").tick()
    assert timeouts() == ["2h", "2h"]
    clock.advance("40m")
    on("3", "a").tick()
    one.update_job("a@2", timeout="5m")
    assert timeouts() == ["1h", "5m", "1h"]
    one.reset_job("a")
    on("4", "a").tick()
    assert timeouts() == [None] * 4


@on_sqlite
def test_what_is_undone_host_by_host_does_not_reach_a_later_host(on):
    def facts(host):
        on(host, "a").tick()
        return (job := one.get_job(f"a@{host}")).state, job.policy.get("timeout")

    one = on("1", "a")
    one.tick()
    on("2", "a").tick()
    one.update_job("a", timeout="1h")
    one.pause("a")
    one.resume("a@1")
    one.reset_job("a@1")
    assert facts("3") == ("paused", "1h")
    for name in "a@2", "a@3":
        one.resume(name)
        one.reset_job(name)
    assert facts("4") == ("active", None)
