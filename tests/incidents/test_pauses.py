"""Pauses with an end and a reason, and what the audit trail says of pauses."""

from datetime import UTC, datetime

import pytest

from tests.support import wait_for
from tocsin import BadInput, Every

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])
HALF_PAST_TWO = datetime(2027, 1, 4, 2, 30, tzinfo=UTC)


@pytest.fixture
def app(store, make_app, clock):
    app = make_app(clock=clock, host="web-1")
    app.task(name="bill")(lambda: None)
    app.add_job("bill", "bill", "@hourly", group="billing")
    return app


def hours_run(app, clock):
    started = []
    for _ in range(6):
        clock.advance("30m")
        started += [(run.job, run.scheduled_for.hour, run.started_at.hour) for run in app.tick()]
    return started


def check_pause(app, clock, call, what):
    getattr(app, call)(**what, until="150m", reason="the bank\nis down", actor="ada")
    said = " ".join([app.get_job("bill").reason or "", *app.health().warnings])
    assert "until 2027-01-04 02:30:00 UTC: the bank is down" in said
    assert hours_run(app, clock) == [("bill", 2, 2), ("bill", 3, 3)]
    assert [(entry.action, entry.actor) for entry in app.audit()[:2]] == [("resume", None), ("pause", "ada")]
    assert not [each for each in app.health().warnings if each.code.endswith("paused")]


@on_sqlite
@pytest.mark.parametrize("what", [{"name": "bill"}, {"group": "billing"}, {"task": "bill"}, {"host": "web-1"}, {}])
def test_a_pause_ends_by_itself(app, clock, what):
    check_pause(app, clock, "pause" if what else "pause_all", what)


def test_a_paused_queue_resumes_by_itself(app, clock):
    app.pause(queue="default", until="9h")
    check_pause(app, clock, "pause", {"queue": "default"})


@on_sqlite
def test_a_job_defined_during_a_timed_pause_of_all_shares_its_end(app, clock):
    app.remove_job("bill")
    app.pause_all(until=HALF_PAST_TWO)
    assert app.add_job("new", "bill", "@hourly").paused_until == HALF_PAST_TWO
    assert hours_run(app, clock) == [("new", 2, 2), ("new", 3, 3)]
    assert app.add_job("newer", "bill", "@hourly").state == "active"


@on_sqlite
@pytest.mark.parametrize("then", ["pause", "resume and pause", "pause_all"])
def test_an_earlier_end_lifts_no_other_pause(app, clock, then):
    app.pause("bill", until="1h")
    if then == "resume and pause":
        app.resume("bill")
    app.pause_all() if then == "pause_all" else app.pause("bill")
    assert app.get_job("bill").paused_until is None
    assert hours_run(app, clock) == []


@on_sqlite
@pytest.mark.parametrize("terms", [{"until": "soon"}, {"until": 0}, {"until": "2020-01-01"}, {"reason": 7}])
def test_bad_terms_pause_nothing(app, terms):
    with pytest.raises(BadInput, match=next(iter(terms))):
        app.pause_all(**terms)
    assert app.add_job("new", "bill", "@hourly").state == app.get_job("bill").state == "active"


@on_sqlite
def test_the_audit_trail_names_the_group_and_tells_of_pause_after(app, clock):
    for _ in range(2):
        app.pause(group="billing", actor="ada")
    app.resume(group="billing", actor="ada")
    details = [entry.detail for entry in app.audit("bill")[:-1]]
    assert details == ["with the group billing", "with the group billing, paused by ada"]
    app.job("@hourly", name="broken", retry=1, pause_after=2)(lambda: 1 / 0)
    hours_run(app, clock)
    told = [(entry.actor, entry.action, entry.detail) for entry in app.audit("broken")]
    assert told == [("pause_after", "pause", "2 runs failed in a row")]


@on_sqlite
def test_a_live_instance_ends_pauses_and_overrides(store, make_app):
    app = make_app()
    app.job(Every("100ms"), name="beat")(lambda word="declared": word)
    app.update_job("beat", args={"word": "edited"}, until="1s")
    app.pause("beat", until="1s")
    app.pause(task="beat", until="1s")
    with app:
        assert wait_for(lambda: app.runs("beat", state="succeeded"))[0].result == "declared"
