"""Queues, the instances that serve them, and pausing a queue, a task or a host."""

import threading
from collections import Counter

import pytest

from tests.support import wait_for
from tocsin import BadInput, NotFound


def noop(n: int = 0): ...


def test_a_run_waits_in_the_queue_of_its_call_its_job_or_its_task(app):
    mail = app.task(noop, name="mail", queue="mail")
    plain = app.task(noop, name="plain")
    app.add_job("digest", mail, "@daily", queue="bulk")
    app.add_job("reminder", mail, "@daily")
    runs = [plain.enqueue(), mail.enqueue(), mail.options(queue="urgent").enqueue()]
    assert [run.queue for run in runs] == ["default", "mail", "urgent"]
    assert [run.job for run in app.runs(queue="bulk")] == ["digest"]
    assert {run.job for run in app.runs(queue="mail")} == {None, "reminder"}
    app.tick()
    assert [(run.id, run.state) for run in app.runs(queue="urgent")] == [(runs[2].id, "succeeded")]


@pytest.mark.parametrize(
    ("queues", "served"),
    [
        (None, "default mail ocr"),
        ({"mail": 2}, "mail"),
        ("ocr:0,*", "default mail"),
        (["default", "ocr"], "default ocr"),
    ],
)
def test_an_instance_takes_only_the_queues_that_it_serves(store, make_app, clock, queues, served):
    app = make_app(clock=clock, queues=queues)
    for task in (app.task(noop), app.task(noop, name="limited", concurrency=2)):
        for name in ("default", "mail", "ocr"):
            task.options(queue=name).enqueue()
    assert sorted(run.queue for run in app.tick()) == sorted(served.split() * 2)


def test_a_queue_takes_no_more_than_its_slots_and_leaves_the_rest_to_others(store, make_app):
    app, release, running = make_app(slots=5, queues="slow:2,*"), threading.Event(), []

    @app.task(queue="slow")
    def slow():
        running.append(0)
        release.wait(60)

    quick = app.task(noop)
    held = app.enqueue_many(slow, [None] * 20)
    with app:
        wait_for(lambda: len(running) == 2)
        assert {app.wait(run, 30).state for run in app.enqueue_many(quick, [None] * 20)} == {"succeeded"}
        assert len(running) == 2
        release.set()
        assert {app.wait(run, 30).state for run in held} == {"succeeded"}


def test_queues_take_turns_and_priority_holds_across_them(store, make_app, clock):
    app = make_app(clock=clock, slots=1)
    task = app.task(noop)
    app.enqueue_many(task, [None] * 150, queue="bulk")
    clock.advance("1s")
    app.enqueue_many(task, [None] * 3, queue="mail")
    app.enqueue(task, queue="urgent", priority=5)
    order = [run.queue for run in app.tick()]
    assert order[0] == "urgent"
    assert Counter(order[1:7]) == {"bulk": 3, "mail": 3}


@pytest.mark.parametrize("limits", [{}, {"concurrency": 1}])
@pytest.mark.parametrize("hold", [{"queue": "mail"}, {"task": "send"}, {"host": "web-1"}])
def test_a_hold_stops_runs_of_every_kind_until_it_is_lifted(store, make_app, clock, hold, limits):
    app = make_app(clock=clock, host="web-1")
    send = app.task(noop, name="send", queue="mail", **limits)
    other = app.task(noop, name="other")
    app.add_job("digest", send, "*/5 * * * *")
    app.pause(**hold)
    app.pause(**hold)
    send.enqueue()
    app.run_now("digest")
    other.enqueue()
    clock.advance("5m")
    assert [run.task for run in app.tick()] == ([] if "host" in hold else ["other"])
    assert list(hold.values()) <= [warning.subject for warning in app.health().warnings if "paused" in warning.code]
    app.resume(**hold)
    app.resume(**hold)
    assert {run.kind for run in app.tick() if run.task == "send"} >= {"enqueued", "manual"}
    assert [entry.action for entry in app.audit() if entry.action in ("pause", "resume")] == ["resume", "pause"]


def test_a_paused_host_leaves_its_work_to_another(store, make_app, clock):
    first, second = make_app(clock=clock, host="web-1"), make_app(clock=clock, host="web-2")
    first.task(noop)
    second.task(noop).enqueue()
    second.pause(host="web-1")
    assert first.tick() == []
    assert [run.host.split(":")[0] for run in second.tick()] == ["web-2"]


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_misspelt_task_cannot_be_paused_and_a_bad_queue_is_refused(app, make_app):
    app.task(noop, name="send")
    app.tick()
    with pytest.raises(NotFound, match="send"):
        app.pause(task="sned")
    with pytest.raises(BadInput, match="comma"):
        app.enqueue("send", queue="a,b")
    with pytest.raises(BadInput, match="twice"):
        make_app(queues="mail:1,mail:2")
