"""A page's change is judged against what its own transaction finds."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.web.forms import form_of
from tests.web.shop import words
from tocsin import ops

CHANGES = {
    "pause": ("/job/pause?name=added", "Pause", "each_host", {"name": "added"}),
    "resume": ("/job?name=added", "Resume", "each_host", {"name": "added"}),
    "reset": ("/job?name=added", "Reset", "each_host", None),
    "remove": ("/job?name=added", "Remove", "jobs", None),
    "approve": ("/approvals", "Approve", "approval", None),
    "reject": ("/approvals", "Reject", "approval", None),
    "pause a queue": ("/pause?kind=queue&name=default", "Pause", "holds", {"queue": "default"}),
    "resume a queue": ("/queues", "Resume", "holds", {"queue": "default"}),
}


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_at_the_last_moment_is_not_undone(app, shop, client, monkeypatch, change):
    page, button, module, paused = CHANGES[change]
    app.add_job("added", "reindex", "@daily")
    app.update_job("added", timeout="1m", until="1h")
    app.pause("added")
    app.pause(queue="default")
    form, left = form_of(client, page, button), []
    module, verb = getattr(ops, module), button.lower()
    use_case = getattr(module, verb)

    def overtake():
        if paused:
            app.pause(**paused, until="3h", actor="ada")
        else:
            app.update_job("added", priority=1, until="2h", actor="ada")
            app.update_job(shop.request, args={"note": "sell the plants"})
        left.extend([app.jobs(), app.audit()])

    def overtaken(*args, **keywords):
        monkeypatch.setattr(module, verb, use_case)
        with ThreadPoolExecutor() as other:
            other.submit(overtake).result()
        return use_case(*args, **keywords)

    monkeypatch.setattr(module, verb, overtaken)
    assert "this page was loaded" in words(form.send(), 409)
    assert [app.jobs(), app.audit()] == left


def test_a_queues_pause_with_a_new_reason_is_not_lifted_by_an_old_page(app, shop, client):
    app.pause(queue="default", reason="a migration")
    form = form_of(client, "/queues", "Resume")
    app.pause(queue="default", reason="an incident")
    assert "an incident" in words(form.send(), 409)


def test_a_change_is_noticed_behind_any_number_of_others(app, shop, client):
    app.add_job("added", "reindex", "@daily")
    forms = [form_of(client, "/approvals", "Approve"), form_of(client, "/job?name=added", "Remove")]
    for name, change in [(shop.request, {"args": {"note": "sell the plants"}}), ("added", {"priority": 1})]:
        app.update_job(name, **change)
        for _ in range(51):
            app.pause(name)
            app.resume(name)
    for form in forms:
        assert "has changed since this page was loaded" in words(form.send(), 409)
    form_of(client, "/approvals", "Approve").send()
    assert app.get_job(shop.request).state == "active"


def test_a_skip_is_recorded_as_a_callers_is(app, client):
    app.job("@hourly", name="sync")(lambda: None)
    form_of(client, "/job?name=sync", "Skip next").send()
    assert [run.reason for run in app.runs("sync", state="cancelled")] == ["skipped on request"]
    assert (app.audit("sync")[0].action, app.audit("sync")[0].detail) == ("skip", "the run at 2027-01-04 01:00:00 UTC")
