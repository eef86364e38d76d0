"""Changing things while they run, through the API and the forms."""

import re
from datetime import date
from html import unescape

import pytest
from pydantic import BaseModel, Secret, SecretStr

from tests.web.shop import words
from tocsin import Await, current

API = "/api/v1"


@pytest.fixture
def app(app):
    @app.job("@hourly", args={"token": "hunter2"})
    def report(token: SecretStr, days: int = 1) -> int:
        return 7 // days

    return app


def test_editing_and_resetting_a_job(app, client, client_as):
    body = {"schedule": {"every": "5m"}, "args": {"token": "hunter3"}, "policy": {"priority": 2}, "until": "4h"}
    for who, refusal in [("reader", 403), ("user-1", 404)]:  # a caller may change its own jobs, and sees no other
        assert client_as(who).patch(f"{API}/jobs/report", json={"args": body["args"]}).status_code == refusal
        assert client_as(who).post(f"{API}/jobs/report/reset").status_code == 403
    job = client.patch(f"{API}/jobs/report", json=body | {"reason": "slow"}).json()
    assert (job["next_run_at"], job["policy"]) == ("2027-01-04T00:05:00Z", {"priority": 2})
    [override] = job["overrides"]
    assert (override["actor"], override["reason"], override["until"]) == ("api", "slow", "2027-01-04T04:00:00Z")
    for path in (f"{API}/jobs", f"{API}/audit", f"{API}/status", "/job?name=report"):
        assert "hunter" not in client_as("reader").get(path).text
    for bad in ({}, {"policy": {"until": "1h"}}, {"policy": {"self": 1}}, {"policy": {"process": True}}, {"task": "x"}):
        assert client.patch(f"{API}/jobs/report", json=bad).json()["code"] == "bad_input"
    assert client.post(f"{API}/jobs/report/reset").json()["args"] == {"token": "hunter2"}


def test_pausing_with_an_end_and_running_with_other_arguments(app, client):
    job = client.post(f"{API}/jobs/report/pause", json={"until": "2027-01-05T00:00", "reason": "slow"}).json()
    assert job["paused_until"] == "2027-01-05T00:00:00Z" and job["reason"].endswith(": slow")
    assert client.post(f"{API}/pause", json={"queue": "mail", "until": 60, "reason": "spam"}).status_code == 204
    assert "00:01:00 UTC: spam" in app.health().warnings[0]
    assert client.post(f"{API}/jobs/report/run", json={"args": {"days": 7}}).status_code == 201
    assert [run.result for run in app.tick()] == [1]


def test_finding_retrying_and_cancelling_many(app, client, client_as):
    app.enqueue_many("report", [{"token": "t", "days": 0}] * 3, retry=1)
    app.tick()
    assert len(client.get(f"{API}/runs?search=division&since=1h").json()) == 3
    for who in ("reader", "user-1"):
        assert client_as(who).post(f"{API}/runs/retry", json={"state": "failed"}).status_code == 403
    assert client.post(f"{API}/runs/retry", json={"dry_run": True}).json()["code"] == "bad_input"
    for body, count in ({"dry_run": True}, 3), ({}, 3), ({}, 0):
        assert client.post(f"{API}/runs/retry", json={"state": "failed", **body}).json() == {"count": count}
    assert client.post(f"{API}/runs/cancel", json={"task": "report", "until": 0}).json() == {"count": 3}


def test_an_answer_never_goes_to_a_later_question(app, client):
    class Approval(BaseModel):
        ticket: str

    @app.task
    def deploy():
        answers = [*(current().checkpoint or []), *([current().input] if current().input else [])]
        return answers if len(answers) == 2 else Await(answers, Approval)

    run = deploy.enqueue()
    first = app.tick()[0].question
    action = unescape(re.search(r'action="([^"]*provide[^"]*)"', client.get(f"/runs/{run.id}").text)[1])
    assert client.post(action, data={"value.ticket": "for-staging"}).status_code == 303
    assert app.get_run(run).question is None
    second = app.tick()[0].question
    stale = client.post(action, data={"value.ticket": "stale-answer"})
    assert "another question" in words(stale, 409) and "stale-answer" not in stale.text
    app.cancel(run), app.retry(run), app.tick()
    for question, status in (first, 409), (second, 409), (app.get_run(run).question, 200):
        answer = client.post(f"{API}/runs/{run.id}/provide?question={question}", json={"ticket": "for-production"})
        assert answer.status_code == status


class Login(BaseModel):
    user: str
    password: SecretStr


class OpenLogin(BaseModel):
    user: str
    password: str


class Place(BaseModel):
    street: str


def with_secrets(note: str, key: SecretStr, logins: list[Login], born: Secret[date], home: Secret[Place] | None): ...
def without_them(note: str): ...
def in_the_open(note: str, key: str, logins: list[OpenLogin], born: date, home: Place): ...
def with_none(): ...


@pytest.mark.parametrize("later", [with_secrets, without_them, in_the_open, with_none])
def test_what_was_secret_when_stored_stays_so(app, make_app, clock, client_as, later):
    before, after = make_app(clock=clock, name="shop"), make_app(clock=clock, name="shop")
    before.task(with_secrets, name="sync")
    args = {"note": "visible", "key": "hunter2", "logins": [{"user": "ada", "password": "hunter3"}]}
    args |= {"born": "1815-12-10", "home": {"street": "hunter street"}}
    before.add_job("sync", "sync", "@yearly", args)
    run = before.enqueue("sync", args)
    before.tick()
    after.task(later, name="sync")
    after.tick()
    for path in (f"{API}/runs", f"{API}/jobs/sync", f"/runs/{run.id}", "/job?name=sync"):
        text = client_as("reader").get(path).text
        assert "visible" in text and "hunter" not in text and "1815" not in text


def test_a_cancelled_run_is_not_shown_as_coming(app, client):
    def next_occurrence():
        return words(client.get("/job?name=report")).partition("Next occurrences Mon 04 Jan 2027, ")[2][:5]

    assert next_occurrence() == "01:00"
    app.cancel(app.runs("report")[0])
    assert next_occurrence() == "02:00"


def test_starting_a_task_is_audited(app, client):
    app.enqueue("report", {"token": "t"})
    assert client.post("/task?name=report", data={"secret.token": "t"}).status_code == 303
    run = client.post(f"{API}/runs", json={"task": "report", "args": {"token": "t"}}).json()
    told = [(entry.actor, entry.action, entry.run_id, entry.detail) for entry in app.audit()]
    assert told == [("api", "enqueue", run["id"], "report"), ("web", "enqueue", run["id"] - 1, "report")]
