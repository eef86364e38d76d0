"""Work that no instance can do, and instances that cannot do their work."""

import asyncio
from pathlib import Path

import pytest

from tests.health.support import found, on_each_database, text_of
from tests.support import wait_for
from tocsin import Timetable
from tocsin.actions import Shell
from tocsin.scheduler.files import reloading


def nothing(): ...


def test_with_no_instance_nothing_else_is_blamed(make, clock, shown, tocsin):
    app = make()
    app.task(nothing).enqueue()
    clock.advance("2m")
    assert shown(app) == {"no_instance"}
    assert "Problem: no instance is live: nothing runs until" in tocsin("status", code=1).stdout
    with app:
        wait_for(lambda: app.runs(state="succeeded"))
        assert shown(app) == set()


@on_each_database
@pytest.mark.parametrize(
    ("settings", "subject", "advice"),
    [
        ({"work": False, "notify_on": []}, "nothing", "no live instance works"),
        ({"tasks": ["page"]}, "nothing", "no live worker has this task"),
        ({"queues": "mail:0,*"}, "mail", "--queues mail"),
    ],
)
def test_a_run_that_no_live_worker_can_take(make, clock, settings, subject, advice):
    app, worker = make(**settings), make(notify_on=[])
    for each in (app, worker):
        each.task(nothing, queue="mail")
    with app:
        run = app.enqueue("nothing")
        clock.advance("59s")
        assert found(app) == {}
        clock.advance("1s")
        assert found(app) == {"no_worker": subject} and not app.health()
        assert advice in text_of(app, "no_worker")
        with worker:
            app.wait(run)
            assert found(app) == {}


def test_trouble_that_has_no_event_of_its_own_is_told_once_and_so_is_its_end(make, clock, shown):
    app, other = (make(web_url="https://ops.example.com/tocsin/") for _ in range(2))  # either may be the one to tell
    with app, other:
        run = app.enqueue("unknown")
        clock.advance("2m")
        wait_for(lambda: make.alerts)
        assert shown(app) == {"no_worker"}
        app.cancel(run)
        wait_for(lambda: clock.advance("30s") or len(make.alerts) > 1)
    trouble, recovery = make.alerts
    assert (trouble.event, recovery.event) == ("health.degraded", "health.restored")
    assert "the task 'unknown' cannot start" in trouble.text
    assert (trouble.key, trouble.url) == (recovery.key, "https://ops.example.com/tocsin/")


@on_each_database
def test_jobs_with_only_a_worker_live(make, clock):
    worker, planner = make(plan=False), make(work=False)
    worker.task(nothing)
    planner.add_job("hourly", "nothing", "@hourly")
    with worker:
        assert found(worker) == {}
        clock.advance("1h")
        wait_for(lambda: worker.runs("hourly", state="succeeded"))
        wait_for(lambda: clock.advance("10s") or "no_planner" in found(worker))
        with planner:
            wait_for(lambda: found(worker) == {})


def test_a_job_whose_callable_no_live_planner_has(make, clock):
    owner, other = make(name="owner"), make(name="other")
    owner.job(Timetable(lambda day: True, "01:00"), name="nightly")(nothing)
    other.task(nothing, name="nightly")
    owner.tick()
    with other:
        clock.advance("1h")
        wait_for(lambda: other.runs("nightly", state="succeeded"))
        wait_for(lambda: clock.advance("10s") or "no_planner" in found(other))
        assert "only the program 'owner' can plan it" in text_of(other, "no_planner")
        with owner:
            wait_for(lambda: found(other) == {})


@pytest.mark.parametrize("settings", [{"slots": 2}, {"queues": "default:2"}])
def test_slots_that_all_hang_past_their_timeout(make, make_app, gate, operator, monkeypatch, settings):
    monkeypatch.setattr("tocsin.engine.self_check.HUNG_SECONDS", 0)
    app, elsewhere = make(clock=None, lease="2s", **settings), make_app()
    task, client = app.task(lambda: gate.wait(60), name="hang", timeout=0.05, retry=1), operator(app)
    with app:
        task.enqueue()
        wait_for(lambda: found(app) == {"run_hung": "hang"})
        assert app.health() and client.get("/healthz").status_code == 200
        task.enqueue()
        wait_for(lambda: "slots_stuck" in found(app))
        assert client.get("/healthz").status_code == 503
        wait_for(lambda: "every slot" in text_of(elsewhere, "slots_stuck"))
        assert len(text_of(app, "slots_stuck").splitlines()) == 1
        assert operator(elsewhere).get("/healthz").status_code == 200
        gate.set()
        wait_for(elsewhere.health)
        assert client.get("/healthz").status_code == 200


def test_a_failing_role_is_seen_from_other_processes(make, make_app, monkeypatch):
    app, elsewhere = make(clock=None, lease="2s", host="db1"), make_app()
    with app:
        with monkeypatch.context() as broken:
            broken.setattr("tocsin.engine.planner.Planner.step", lambda _: 1 / 0)
            wait_for(lambda: found(elsewhere) == {"service_failing": "planner"})
            assert "on db1:" in text_of(elsewhere, "service_failing")
        wait_for(elsewhere.health)


def test_an_instance_that_gets_no_thread_recovers_with_no_run_to_prove_it(make, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    app = make()
    monkeypatch.setattr("tocsin._util.threads.ThreadPool.submit", refuse)
    run = app.task(nothing).enqueue()
    with app:
        wait_for(lambda: "cannot_start_handlers" in found(app))
        app.cancel(run)
        monkeypatch.setattr("tocsin.engine.runner.FAULT_SECONDS", 0)
        wait_for(lambda: found(app) == {})


def test_an_event_loop_that_has_gone_is_seen_from_other_processes(make, make_app):
    app, elsewhere = make(clock=None, lease="2s"), make_app()
    asyncio.run(app.start.aio())
    wait_for(lambda: "loop_stopped" in found(elsewhere))
    app.stop()
    with app:
        assert found(elsewhere) == {}


def test_an_instance_that_died_is_a_warning_for_an_hour(make, clock, shown, monkeypatch):
    dying, survivor = make(host="db1", lease="1m"), make()
    with monkeypatch.context() as sudden:
        sudden.setattr("tocsin.engine.heartbeat.Heartbeat.leave", lambda _: None)
        dying.tick()
    clock.advance("2m")
    with survivor:
        assert (shown(survivor), found(survivor)) == ({"instance_gone"}, {"instance_gone": "db1"})
        clock.advance("1h")
        assert found(survivor) == {}


@on_each_database
def test_a_backlog_is_a_warning_once_it_is_old_unless_it_is_paused(make, clock, gate):
    app = make()
    task = app.task(lambda: gate.wait(60), name="hang", concurrency=1, queue="ocr")
    with app:
        runs = [task.enqueue() for _ in range(3)]
        wait_for(lambda: app.runs(state="running"))
        clock.advance("5m")
        assert found(app) == {}
        clock.advance("1s")
        assert found(app) == {"backlog_old": "ocr"} and "behind by 2 runs" in text_of(app, "backlog_old")
        app.pause(queue="ocr")
        assert found(app) == {"queue_paused": "ocr"}
        app.resume(queue="ocr")
        gate.set()
        assert [app.wait(run).state for run in runs] == ["succeeded"] * 3
        assert found(app) == {}


@on_each_database
@pytest.mark.parametrize("hold", [{"queue": "default"}, {"task": "hourly"}])
def test_a_job_in_a_paused_queue_is_not_overdue(make, clock, hold):
    app = make()
    app.job("@hourly", name="hourly")(nothing)
    app.tick()
    app.pause(**hold)
    clock.advance("70m")
    app.tick()
    assert found(app) == {f"{kind}_paused": name for kind, name in hold.items()}
    app.resume(**hold)
    assert [run.task for run in app.tick()] == ["hourly"]
    assert found(app) == {}


def test_everything_paused_fails_only_a_strict_status(make, shown, tocsin):
    app = make(clock=None)
    with app:
        app.pause_all()
        assert shown(app) == {"all_paused"}
        assert "Warning: all jobs are paused" in tocsin("status").stdout
        tocsin("status", "--strict", code=1)
        app.resume_all()
        tocsin("status", "--strict")


@pytest.mark.parametrize(
    "newer", [("@yearly", "backup --all"), ("@monthly", "backup"), None], ids=["command", "schedule", "left out"]
)
def test_a_job_that_live_instances_keep_declaring_differently(make, clock, newer):
    old, new = make(host="db1"), make(host="db2")
    old.job("@yearly", name="backup")(Shell("backup"))
    if newer:
        new.job(newer[0], name="backup")(Shell(newer[1]))
    with new if newer else old, old if newer else new:
        clock.advance("14m")
        make(name="bystander").tick()
        assert found(new) == {}
        clock.advance("2m")
        assert found(new) == {"declarations_differ": "backup"}
        assert {"db1", "db2"} <= set(text_of(new, "declarations_differ").replace(":", " ").split())
        old.stop()
        assert found(new) == ({} if newer else {"job_retired": "backup"})


def test_a_job_that_a_file_fails_to_declare(make):
    good, file = '[jobs.backup]\ncommand = "true"\nschedule = "@daily"\n', Path("jobs.toml")
    file.write_text(good.replace("@daily", "61 * * * *"))
    app = make(config=file)
    with app, reloading(app):
        assert "jobs.toml" in text_of(app, "bad_declaration")
        file.write_text("[jobs")
        wait_for(lambda: "going on with" in text_of(app, "bad_declaration"))
        file.write_text(good)
        wait_for(lambda: found(app) == {})


def test_a_deploy_a_scale_down_a_retry_and_a_short_backlog_raise_nothing(make, clock):
    attempts = []

    def version(schedule):
        app = make(slots=1)
        app.job(schedule, name="report")(nothing)
        app.task(lambda: 1 / (attempts.append(1) or len(attempts) - 1), name="flaky", retry=2)
        return app

    def live_through(app, minutes):
        for _ in range(minutes):
            clock.advance("1m")
            assert app.health().problems == []
            wait_for(lambda: all(run.due_at > clock.now() for run in app.runs(state="pending")))
            wait_for(lambda: not app.runs(state="running"))

    old, new = [version("* * * * *") for _ in range(2)], [version("*/2 * * * *") for _ in range(2)]
    new[0].task(nothing)
    for app in old:
        app.start()
    old[0].enqueue("flaky")
    for leaving, arriving in zip(old, new, strict=True):
        arriving.start()
        for _ in range(5):
            leaving.enqueue("nothing")
        live_through(arriving, 2)
        leaving.stop()
    new[1].stop()
    live_through(new[0], 2)
    assert (make.alerts, found(new[0]), len(attempts)) == ([], {}, 2)


@on_each_database
def test_a_job_of_a_host_that_has_no_worker(make, clock):
    here, there = make(host="web1"), make(host="web2")
    for app in (here, there):
        app.job("@hourly", name="rotate", each_host=True)(nothing)
    there.tick()
    with here:
        clock.advance("62m")
        wait_for(lambda: here.runs("rotate@web1", state="succeeded"))
        assert found(here) == {"no_worker": "web2"} and "tocsin forget web2" in text_of(here, "no_worker")
        here.pause(host="web2")
        clock.advance("10m")
        assert found(here) == {"host_paused": "web2"}
        here.resume(host="web2")
        assert found(here) == {"no_worker": "web2", "job_overdue": "rotate@web2"}
        with there:
            wait_for(lambda: found(here) == {})
