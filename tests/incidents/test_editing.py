"""`update_job`, overrides and `reset_job`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from pydantic import SecretStr

from tocsin import BadArguments, BadInput, Conflict, Cron, Every, Limits, NotFound, Once, Timetable

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def report(to: str = "sales", days: int = 1) -> str:
    return f"{to} {days}"


@pytest.fixture
def deploy(store, make_app, clock):
    """Starts a version of the program, for one tick."""

    def deploy(schedule="@hourly", function=report, **options):
        app = make_app(clock=clock)
        app.job(schedule, name="report", **options)(function)
        app.tick()
        return app

    return deploy


def at(hour, minute=0):
    return datetime(2027, 1, 4, hour, minute, tzinfo=UTC)


def warnings(app):
    return [(each.code, each.subject) for each in app.health().warnings]


def test_an_added_job_changes_only_in_what_is_given(app, clock):
    app.task(report)
    before = app.add_job("j", "report", "@hourly", {"to": "ada", "days": 2}, timeout="1m", group="g", tz="Asia/Tokyo")
    after = app.update_job("j", args={"days": 7}, priority=3, metadata={"a": 1}, actor="bob", reason="asked for")
    assert (after.args, after.metadata, after.overrides) == ({"to": "ada", "days": 7}, {"a": 1}, [])
    assert after.policy == before.policy | {"priority": 3}
    assert (after.group, after.tz, after.next_run_at) == ("g", "Asia/Tokyo", before.next_run_at)
    app.update_job("j", priority=3)
    [entry, _] = app.audit("j")
    assert (entry.actor, entry.action, entry.detail) == ("bob", "update", "priority=3, args.days, metadata: asked for")
    assert app.update_job("j", schedule="0 12 * * *", timeout=None, group=None).next_run_at == at(3)
    clock.set(at(3))
    assert [run.result for run in app.tick()] == ["ada 7"]


def test_an_override_outranks_each_deploy_key_by_key_until_it_is_reset(deploy, clock):
    app = deploy(args={"to": "ada", "days": 1}, priority=1)
    app.update_job("report", schedule="30 * * * *", args={"days": 7}, actor="bob", reason="the bank is slow")
    app = deploy("15 * * * *", args={"to": "eve", "days": 2}, priority=5)
    job = app.get_job("report")
    assert (job.next_run_at, job.args, job.policy) == (at(0, 30), {"to": "eve", "days": 7}, {"priority": 5})
    [override] = job.overrides
    assert override.changes == {"schedule": {"cron": "30 * * * *"}, "args": {"days": 7}}
    assert override.declared == {"schedule": {"cron": "15 * * * *"}, "args": {"days": 2}}
    assert (override.actor, override.reason, override.since, override.until) == ("bob", "the bank is slow", at(0), None)
    assert warnings(app) == [("job_overridden", "report")]
    for _ in range(2):
        job = app.reset_job("report", actor="bob")
    assert (job.next_run_at, job.args["days"], job.overrides, warnings(app)) == (at(0, 15), 2, [], [])
    assert [entry.action for entry in app.audit("report")] == ["reset", "update"]


@on_sqlite
@pytest.mark.parametrize("is_declared", [True, False])
def test_a_job_is_slowed_down_for_four_hours(deploy, app, clock, is_declared):
    app.task(report)
    app = deploy() if is_declared else app.add_job("report", "report", "@hourly") and app
    app.update_job("report", schedule="30 */2 * * *", until="4h")
    started = []
    for _ in range(12):
        clock.advance("30m")
        started += [run.scheduled_for for run in app.tick()]
    assert started == [at(0, 30), at(2, 30), at(4), at(5), at(6)]
    assert app.get_job("report").overrides == app.runs(state="skipped") == warnings(app) == []


@on_sqlite
def test_an_override_that_ended_during_downtime_leaves_the_rest_to_the_declaration(deploy, clock):
    app = deploy(misfire="all")
    app.update_job("report", schedule="30 * * * *", until=at(2))
    clock.set(at(4, 45))
    assert [run.scheduled_for for run in app.tick()] == [at(0, 30), at(1, 30), at(2), at(3), at(4)]


@on_sqlite
def test_a_timed_override_lies_over_a_lasting_one_and_replaces_a_timed_one(deploy, clock):
    app = deploy()
    app.update_job("report", priority=1, args={"to": "ada", "days": 2})
    app.update_job("report", priority=2, until="9h")
    app.update_job("report", priority=3, args={"days": 3}, until="1h")
    app.update_job("report", args={"to": "bob"})
    assert [each.changes for each in app.get_job("report").overrides] == [
        {"priority": 1, "args": {"days": 2}},
        {"priority": 3, "args": {"days": 3}},
        {"args": {"to": "bob"}},
    ]
    clock.advance("1h")
    assert [run.result for run in app.tick()] == ["bob 2"]
    assert app.get_job("report").policy == {"priority": 1}


@on_sqlite
def test_adding_a_job_again_keeps_its_override_and_removing_it_does_not(app):
    app.task(report)
    app.add_job("j", "report", "@hourly")
    app.update_job("j", priority=1, until="1h")
    assert app.add_job("j", "report", "@daily").policy == {"priority": 1}
    assert app.reset_job("j").schedule == Cron("@daily")
    app.update_job("j", priority=1, until="1h")
    app.remove_job("j")
    assert app.add_job("j", "report", "@daily").policy == {}


@on_sqlite
def test_a_deploy_that_makes_an_override_invalid_runs_the_declaration(deploy, clock):
    deploy().update_job("report", schedule="30 * * * *", args={"days": 7})
    app = deploy(function=lambda to="all": to)
    assert warnings(app) == [("override_invalid", "report")]
    assert "days" in app.get_job("report").overrides[0].problem
    clock.advance("1h")
    assert [(run.scheduled_for, run.result) for run in app.tick()] == [(at(1), "all")]
    app = deploy()
    assert (warnings(app), app.get_job("report").args) == ([("job_overridden", "report")], {"days": 7})


@on_sqlite
def test_zones_and_timetables(deploy):
    app = deploy(Cron("0 12 * * *", tz="Asia/Tokyo"))
    assert app.update_job("report", tz="Europe/Paris").next_run_at == at(11)
    assert app.update_job("report", schedule="0 9 * * *", ends_at="2027-01-05T09:00").next_run_at == at(8)
    assert app.get_job("report").policy == {"ends_at": "2027-01-05T08:00:00Z"}
    app.reset_job("report")
    app = deploy(Timetable(lambda day: True, ["06:00"]))
    assert app.update_job("report", priority=1).next_run_at == at(6)
    assert app.update_job("report", schedule=Every("1h")).next_run_at == at(1)
    assert app.reset_job("report").next_run_at == at(6)


@on_sqlite
def test_a_bad_change_changes_nothing(deploy):
    def with_secret(days: int = 1, token: SecretStr | None = None): ...

    app = deploy(function=with_secret, starts_at="2027-01-02")
    app.add_job("later", "report", "@hourly", needs="report")
    before = app.get_job("report"), app.audit()
    for name in ("keep_args", "logs", "process", "notify", "ping", "each_host", "command", "url", "task"):
        with pytest.raises(BadInput, match=f"{name} can be changed only where the job is defined"):
            app.update_job("report", priority=1, **{name: "x"})
    for changes, cause in [
        ({}, "give a schedule, arguments or an option"),
        ({"timeuot": 1}, "did you mean 'timeout'"),
        ({"args": {"days": "many"}}, "days"),
        ({"args": {"token": "**********"}}, "as stars"),
        ({"ends_at": "2027-01-01"}, "before starts_at"),
        ({"pool": "bank"}, "no program has declared a pool"),
        ({"limit_by": "dyas"}, "did you mean 'days'"),
        ({"needs": "later"}, "cycle"),
        ({"schedule": Once("2026-01-01")}, "in the past"),
        ({"schedule": Timetable(lambda day: True, ["06:00"])}, "a callable cannot be stored"),
        ({"priority": 1, "until": "2026-01-01"}, "not in the future"),
        ({"priority": 1, "reason": "x" * 501}, "up to 500"),
    ]:
        with pytest.raises(BadInput, match=cause):
            app.update_job("report", **changes)
    with pytest.raises(NotFound):
        app.update_job("nothing", priority=1)
    assert (app.get_job("report"), app.audit()) == before


@on_sqlite
def test_no_edit_brings_back_a_job_that_was_rejected(app, clock):
    app.task(report)
    job = app.caller("eve", limits=Limits(tasks=["report"])).create_job("report", {"cron": "0 * * * *"})
    assert app.update_job(job, args={"days": 2}, until="1h").state == "pending_approval"
    app.reject(job.name)
    with pytest.raises(Conflict, match="rejected"):
        app.update_job(job, priority=1)
    clock.advance("3h")
    assert app.tick() == []
    job = app.get_job(job)
    assert (job.state, job.args, job.overrides) == ("done", {}, [])


def test_an_edit_joins_the_callers_transaction(deploy, engine):
    app = deploy()
    for end, policy in ("rollback", {}), ("commit", {"priority": 1}):
        with engine.connect() as connection:
            app.update_job("report", priority=1, until="1h", connection=connection)
            getattr(connection, end)()
        assert app.get_job("report").policy == policy


def test_edits_from_two_places_lose_nothing(app):
    app.task(name="any")(lambda **args: None)
    app.add_job("j", "any", "@hourly")
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(lambda name: app.update_job("j", args={name: 1}), "abcdefgh")]
    assert app.get_job("j").args == dict.fromkeys("abcdefgh", 1)


@on_sqlite
def test_running_now_with_other_arguments(deploy):
    app = deploy(args={"to": "ada", "days": 1})
    with pytest.raises(BadArguments, match="days"):
        app.run_now("report", args={"days": "many"})
    run = app.run_now("report", args={"days": 7}, actor="bob")
    assert (app.audit("report")[0].detail, app.get_job("report").args["days"]) == ("args.days", 1)
    app.update_job("report", args={"to": "eve", "days": 2})  # while it waits
    assert [(each.id, each.result) for each in app.tick()] == [(run.id, "eve 7")]


@on_sqlite
def test_a_lasting_override_replaces_a_timed_one(deploy):
    app = deploy()
    app.update_job("report", args={"days": 2}, until="1h")
    job = app.update_job("report", args={"days": 3})
    assert (job.args, [each.until for each in job.overrides]) == ({"days": 3}, [None])
