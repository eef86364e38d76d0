"""Every form: the second time, from a stale page, from two people at once, with its subject gone and the store away."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from types import SimpleNamespace

import pytest
from sqlalchemy import text
from starlette.testclient import TestClient

from tests.web.forms import form_of
from tests.web.shop import TOKEN, on_each_database, pages_of, words
from tocsin import Await, StoreError, current
from tocsin.web import create_app

SAME_SITE = {"Sec-Fetch-Site": "same-origin"}


def test_every_form_acts_once(app, shop, client):
    app.add_job("added", "reindex", "@daily")
    app.update_job("reindex", timeout="1m")
    for page, button, typed in [
        ("/job?name=charge", "Run now", {}),
        ("/job/run?name=charge", "Run now", {}),
        ("/job?name=charge", "Skip next", {}),
        ("/job/pause?name=charge", "Pause", {}),
        ("/job?name=charge", "Resume", {}),
        ("/job?name=reindex", "Reset", {}),
        ("/job?name=reindex", "Backfill", {"start": "2027-01-04T03:00", "rerun": "on"}),
        ("/job/edit?name=added", "Save", {"schedule": "every 1h"}),
        ("/job?name=added", "Remove", {}),
        ("/job/new?task=reindex", "Create", {"name": "new", "schedule": "@daily"}),
        ("/task?name=send_email", "Start", {}),
        ("/approvals", "Approve", {}),
        (f"/runs/{shop.refund}", "Send and continue", {"as.approved": "true"}),
        (f"/runs/{shop.failed}", "Retry", {}),
        (f"/runs/{shop.failed}", "Cancel", {}),
    ]:
        form, before = form_of(client, page, button), len(app.audit())
        first, second = form.send(typed, follow=False), form.send(typed, follow=False)
        assert (first.status_code, second.status_code) == (303, 303), button
        assert first.headers["location"] == second.headers["location"] and len(app.audit()) == before + 1, button


def test_no_form_lacks_the_hidden_fields(shop, client):
    for page in [*pages_of(shop), "/jobs?group=billing", "/runs?state=failed"]:
        for form in re.findall(r'<form [^>]*method="post".*?</form>', client.get(page).text, re.DOTALL):
            assert 'name="once"' in form, (page, form)


@on_each_database
# FastAPI silences this as it builds a route on first use, in a way that two threads undo for each other.
@pytest.mark.filterwarnings("ignore::pydantic.warnings.UnsupportedFieldAttributeWarning")
def test_clicks_at_once_through_two_processes_make_one_run(app, make_app, clock, client):
    app.job("@daily", name="report")(lambda: None)
    other = TestClient(create_app(make_app(clock=clock), auth=lambda _: "operator"), headers=SAME_SITE)
    start = form_of(client, "/task?name=report", "Start")
    again = copy(start)
    again.client = other
    people = [form_of(each, "/job?name=report", "Run now") for each in (client, other)]
    with ThreadPoolExecutor() as pool:
        pages = [*pool.map(lambda form: words(form.send()), [start, again, start, again, *people])]
    assert sorted(run.kind for run in app.runs() if run.kind != "scheduled") == ["enqueued", "manual"]
    assert ["Someone else had just done the same" in page for page in pages] in (
        [False] * 4 + [True, False],
        [False] * 4 + [False, True],
    )


def test_a_form_acts_again_when_that_is_meant(app, shop, client):
    form = form_of(client, "/task?name=remind", "Start")
    assert "blank" in words(form.send(), 422)
    for note in ("first", "changed after going back"):
        form.send({"value.note": note})
    for _ in range(2):
        form_of(client, "/job?name=charge", "Run now").send()
    assert [run.kind for run in app.runs(limit=6)].count("manual") == len(app.runs(task="remind")) == 2


@on_each_database
def test_receipts_are_deleted_after_a_day(app, clock, engine, client):
    app.task(lambda: None, name="work")
    for _ in range(2):
        clock.advance("25h")
        form_of(client, "/task?name=work", "Start").send()
    count = "SELECT COUNT(*) FROM tocsin_marks WHERE name LIKE 'receipt:%' AND value LIKE '%/runs/%' AND namespace = :n"
    with engine.connect() as conn:
        assert conn.execute(text(count), {"n": os.environ["TOCSIN_NAMESPACE"]}).scalar() == 1


def test_an_answer_never_goes_to_the_next_question(app, client):
    @app.task
    def deploy():
        done = current().checkpoint or []
        return "deployed" if len(done) == 2 else Await([*done, "asked"], fields=["ticket"])

    run = deploy.enqueue()
    app.tick()
    ada, bob = (form_of(client, f"/runs/{run.id}", "Send and continue") for _ in range(2))
    answer = {"as.ticket": "text", "value.ticket": "for-staging"}
    ada.send(answer)
    app.tick()
    assert ada.send(answer).status_code == 200
    refused = bob.send(answer)
    assert "another question" in words(refused, 409)
    assert form_of(client, refused, "Send and continue").values["value.ticket"] == ""
    assert (app.tick(), app.get_run(run).state) == ([], "awaiting_input")


def test_a_stale_page_undoes_nothing_unseen(app, shop, client):
    app.add_job("added", "reindex", "@daily")
    app.update_job("added", timeout="1m", until="1h")
    app.pause("added")
    forms = [form_of(client, "/job?name=added", button) for button in ("Resume", "Reset", "Remove")]
    forms.append(form_of(client, "/job/pause?name=added", "Pause"))
    app.pause("added", actor="ada", reason="the disk is full")
    app.update_job("added", priority=1, until="2h", actor="ada")
    before = app.get_job("added")
    for form in forms:
        assert re.search(r"has changed since this page was loaded \(\w+ by ada\)", words(form.send(), 409))
    assert app.get_job("added") == before


def test_a_form_whose_job_is_gone_says_so(app, shop, client):
    app.add_job("added", "reindex", "@daily")
    forms = [form_of(client, "/job?name=added", button) for button in ("Run now", "Skip next", "Backfill")]
    forms += [form_of(client, "/job/pause?name=added", "Pause"), form_of(client, "/job/edit?name=added", "Save")]
    remove = form_of(client, "/job?name=added", "Remove")
    app.remove_job("added")
    for form in forms:
        assert "That was not done there is no job named 'added'" in words(form.send(), 404)
    assert "That job has been removed" in words(remove.send())
    assert "That job has been removed" in words(client.get("/job?name=added", follow_redirects=True))


def test_a_link_to_a_removed_job_that_never_ran_leads_to_its_audit_trail(app, client):
    app.add_job("brief", "anything", "@daily", enabled=False)
    app.remove_job("brief")
    assert "remove brief" in words(client.get("/job?name=brief", follow_redirects=True))


def test_a_change_whose_reply_was_lost_is_not_repeated_blindly(app, client, monkeypatch):
    app.task(lambda note: None, name="work")
    form, enqueue = form_of(client, "/task?name=work", "Start"), app.enqueue

    def lost(*arguments, **options):
        enqueue(*arguments, **options)
        raise StoreError("the connection broke")

    monkeypatch.setattr(app, "enqueue", lost)
    monkeypatch.setattr("tocsin.web.forms._PATIENCE_SECONDS", 0)
    failed = form.send({"as.note": "text", "value.note": "once"})
    assert "The store cannot be reached" in words(failed, 503)
    assert "how that ended is not known" in words(form_of(client, failed, "Try again").send(), 409)
    assert len(app.runs()) == 1


def test_a_change_that_the_store_never_got_blocks_no_later_one(app, client, monkeypatch):
    def away(*arguments, **options):
        raise StoreError("the connection broke")

    app.job("@daily", name="report")(lambda: None)
    monkeypatch.setattr("tocsin.web.forms._PATIENCE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(app, "run_now", away)
        assert form_of(client, "/job?name=report", "Run now").send().status_code == 503
    assert "Queued." in words(form_of(client, "/job?name=report", "Run now").send())


def test_a_wide_change_is_counted_and_confirmed(app, client):
    def add(numbers):
        app.add_jobs({"name": f"shop-{n}", "task": "sync", "schedule": "@daily", "group": "shops"} for n in numbers)

    add(range(40))
    asked = form_of(client, "/jobs?group=shops&search=shop-39", "Pause group").send()
    assert "Pause all 40 jobs of shops?" in words(asked) and app.jobs(state="paused") == []
    add(range(40, 50))
    asked = form_of(client, asked, "Pause 40 jobs").send()
    assert "more now" in words(asked) and app.jobs(state="paused") == []
    form_of(client, asked, "Pause 50 jobs").send()
    assert len(app.jobs(state="paused")) == 50
    assert "with the group shops" in words(client.get("/job?name=shop-1"))


def signed_in(web):
    browser = TestClient(web, headers=SAME_SITE)
    browser.get(f"/?token={TOKEN}")
    return browser


@on_each_database
def test_signing_out_ends_that_session_in_every_process(app, make_app, clock, web):
    app.job("@daily", name="report")(lambda: None)
    browser, colleague = signed_in(web), signed_in(web)
    kept = TestClient(create_app(make_app(clock=clock)), headers=SAME_SITE, cookies=dict(browser.cookies))
    assert kept.get("/jobs").status_code == 200
    form_of(browser, "/", "Sign out").send()
    for path in ("/job/pause?name=report", "/api/v1/jobs/report/pause"):
        assert kept.post(path).status_code == 401
    assert app.get_job("report").state == "active" and colleague.get("/jobs").status_code == 200


def test_a_session_ends_after_two_weeks_whatever_the_browser_keeps(web, monkeypatch):
    headers = {"Cookie": f"tocsin={signed_in(web).cookies['tocsin']}"}
    assert TestClient(web).get("/jobs", headers=headers).status_code == 200
    later = time.time() + 15 * 24 * 3600
    monkeypatch.setattr("tocsin.web.access.time", SimpleNamespace(time=lambda: later))
    assert TestClient(web).get("/jobs", headers=headers).status_code == 401


def test_signing_in_leads_on_to_what_was_asked_for(shop, web):
    browser = TestClient(web, headers=SAME_SITE)
    door = browser.get("/jobs?state=failing&token=old")
    assert "The token in this link is not" in words(door, 401)
    wrong = form_of(browser, door, "Sign in").send(token="a guess")
    assert str(form_of(browser, wrong, "Sign in").send(token=TOKEN).url) == "http://testserver/jobs?state=failing"
    for path, target in [
        ("/sign-in", "/"),
        ("/sign-in?to=//elsewhere.example", "/elsewhere.example"),
        ("/sign-out", "/"),
        ("/job/resume?name=charge", "/job?name=charge"),
        (f"/runs/{shop.failed}/retry", f"/runs/{shop.failed}"),
    ]:
        assert browser.get(path, follow_redirects=False).headers["location"] == target
