"""Creating, editing, pausing, skipping and backfilling a job, and approving a request."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from html import unescape
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from tests.web.forms import form_of
from tests.web.shop import form_pages_of, on_each_database, words
from tocsin import AnyOf, Cron, Every, OnCalendar, Once, Recurrence, Retry, Timetable, business_days
from tocsin.web.schedule_text import EXAMPLES


class Login(BaseModel):
    user: str
    password: SecretStr


@pytest.fixture
def sync(app):
    @app.job("*/5 * * * *", args={"batch": 500, "login": {"user": "ada", "password": "hunter2"}}, timeout="1m")
    def sync(batch: int, login: Login, dry: bool = False):
        return [batch, login.user, login.password.get_secret_value() == "hunter2"]


@pytest.mark.parametrize(
    ("text", "schedule"),
    [
        (" 0 9 * * MON\r\n", Cron("0 9 * * MON")),
        ("every 15m", Every("15m")),
        ("2027-02-01 09:00", Once("2027-02-01T09:00")),
        ("Mon..Fri 09:00", OnCalendar("Mon..Fri 09:00")),
        ("0 9 * * *\r\n\r\nSat 11:30", AnyOf("0 9 * * *", OnCalendar("Sat 11:30"))),
        (
            "DTSTART:20270105T090000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU",
            Recurrence("FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", start="2027-01-05T09:00"),
        ),
        (EXAMPLES["Business days"].format(), Timetable(business_days("FR"), ["09:00"])),
        ('{"every": "1h", "after_finish": true}', Every("1h", after_finish=True)),
    ],
)
def test_a_job_is_created_with_any_kind_of_schedule_which_its_form_reads_back(app, client, text, schedule):
    app.task(lambda: None, name="work")
    like = app.add_job("like", "work", schedule, tz="Europe/Paris")
    form_of(client, "/job/new?task=work", "Create").send(name=" typed ", schedule=text, tz="europe/paris")
    job = app.get_job("typed")
    assert (job.schedule, job.tz, job.next_run_at) == (like.schedule, like.tz, like.next_run_at)
    shown = form_of(client, "/job/edit?name=typed", "Save").values["schedule"]
    assert shown.startswith("{") == text.startswith("{")
    form_of(client, "/job/new?task=work", "Create").send(name="copy", schedule=shown)
    assert app.get_job("copy").schedule == like.schedule


def test_the_preview_has_words_times_clock_changes_and_problems(clock, client):
    def preview(schedule, **more):
        answer = client.get("/job/preview", params={"schedule": schedule, "tz": "Europe/Paris"} | more)
        return " ".join(re.sub(r"<[^>]*>", " ", unescape(answer.text)).split())

    clock.set("2027-03-26T12:00:00Z")
    assert preview("30 2 * * *").startswith("At 02:30 every day Europe/Paris Sat 27 Mar 2027, 02:30 CET")
    assert "Clock change" in preview("30 2 * * *")
    assert "Sat 27" not in preview("30 2 * * *", **{"option.blackout": '{"start": "2027-03-27", "duration": "1d"}'})
    assert "Quartz" in preview("0 0 12 ? * 2-6")
    assert "61" in preview("61 * * * *") and "Europe/Paris'?" in preview("@daily", tz="Paris")
    assert "no time left" in preview("2020-01-01")
    for example in EXAMPLES.values():
        assert " 2027, " in preview(example.format(tomorrow="2027-03-27", compact="20270327")), example


def test_creating_replaces_no_job_even_from_two_places_at_once(app, client):
    app.task(lambda: None, name="work")
    forms = {hour: form_of(client, "/job/new?task=work", "Create") for hour in range(3)}
    with ThreadPoolExecutor() as pool:
        pages = [*pool.map(lambda hour: forms[hour].send(name="report", schedule=f"0 {hour} * * *"), forms)]
    statuses = [page.status_code for page in pages]
    assert sorted(statuses) == [200, 409, 409]
    assert app.get_job("report").schedule == Cron(f"0 {statuses.index(200)} * * *")
    assert form_of(client, pages[statuses.index(409)], "Create").values["name"] == "report"


def test_every_option_can_be_set_shown_and_cleared(app, client):
    app.task(lambda shop=1: None, name="work", timeout="9m")
    app.add_job("first", "work", "@daily")
    typed = {"timeout": "5m", "retry": "5", "jitter": "30s", "needs": "first", "overlap": "skip", "group": "2027"}
    typed |= {"ends_at": "2027-06-01T12:00", "enabled": "false", "metadata": '{"a": 1}', "notify_on": "all"}
    typed |= {"blackout": '[{"start": "0 22 * * FRI", "duration": "56h"}]', "logs": "True", "rate": "5/m"}
    typed = {f"option.{name}": text for name, text in typed.items()}
    create = form_of(client, "/job/new?task=work", "Create")
    assert "give a unit" in words(create.send({"option.timeout": "30"}, name="job", schedule="@daily"), 422)
    create.send(typed, name="job", schedule="@daily", tz="Asia/Tokyo")
    job = app.get_job("job")
    assert (job.group, job.metadata, job.state, job.policy["retry"]["attempts"]) == ("2027", {"a": 1}, "disabled", 5)
    assert job.policy.items() >= {"ends_at": "2027-06-01T03:00:00Z", "needs": ["first"], "logs": True}.items()
    edit = form_of(client, "/job/edit?name=job", "Save")
    assert "Nothing was changed" in words(edit.send())
    shown = {key: edit.values[key] for key in typed}
    form_of(client, "/job/new?task=work", "Create").send(shown, name="copy", schedule="@daily", tz="Asia/Tokyo")
    assert app.get_job("copy").policy == job.policy
    assert "Saved" in words(edit.send(dict.fromkeys(typed, "")))
    job = app.get_job("job")
    assert (job.group, job.metadata, job.state, job.policy["timeout"]) == (None, {}, "active", "9m")


def test_options_mean_the_same_in_code_in_toml_in_the_api_and_on_the_form(app, make_app, clock, client):
    options = {"queue": "mail", "pool": "bank", "logs": "4KiB", "recycle_after": 5, "on_failure": "work"}
    options |= {"warn_after": "1m", "succeed_within": "1h", "notify_on": "all", "notify_output": True}
    options |= {"mailto": "ada@example.com", "description": "Pays."}
    app.pool("bank", concurrency=1)
    app.task(lambda run=None: None, name="work")
    policy = app.add_job("code", "work", "@daily", **options).policy
    keys = "".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items())
    Path("jobs.toml").write_text(f"[pools.bank]\nconcurrency = 1\n[jobs.toml]\ntask = 'work'\nevery = '1d'\n{keys}")
    make_app(clock=clock, config="jobs.toml", name="file", mail="mailto://127.0.0.1?from=a@example.com").tick()
    client.post("/api/v1/jobs", json={"name": "api", "task": "work", "schedule": {"every": "1d"}, "policy": options})
    typed = {f"option.{name}": str(value) for name, value in options.items()}
    form_of(client, "/job/new?task=work", "Create").send(typed, name="form", schedule="@daily")
    assert policy.keys() == options.keys()
    assert {job.name: job.policy for job in app.jobs()} == dict.fromkeys(["api", "code", "form", "toml"], policy)


def test_an_override_stands_beside_the_code_until_it_is_reset(app, sync, client, client_as):
    form = form_of(client, edit := client.get("/job/edit?name=sync"), "Save")
    assert "hunter2" not in edit.text and "option.keep_args" not in form.labels
    typed = {"schedule": "*/30 * * * *", "value.batch": "50", "value.login.user": "bob", "for": "4h"}
    assert "not both" in words(form.send(typed, until="2027-01-05T00:00"), 422)
    form.send(typed, reason="the database is struggling")
    (override,) = app.get_job("sync").overrides
    assert (override.changes.keys(), override.changes["args"].keys()) == ({"schedule", "args"}, {"batch", "login"})
    page = client_as("reader").get("/job?name=sync")
    assert "By web now , until Mon 04 Jan 2027, 04:00 UTC ( in 4h ): the database is struggling" in words(page)
    assert "The code says schedule Every 30 minutes Every 5 minutes batch 50 500" in words(page)
    assert "hunter2" not in page.text
    app.run_now("sync")
    assert app.tick()[0].result == [50, "bob", True]
    assert "Overridden" not in words(form_of(client, "/job?name=sync", "Reset").send())
    assert app.get_job("sync").args["batch"] == 500


def test_two_people_edit_at_once_and_neither_undoes_the_other(app, sync, client):
    ada, bob, eve = (form_of(client, "/job/edit?name=sync", "Save") for _ in range(3))
    ada.send({"value.batch": "50"})
    bob.send({"option.timeout": "2m"})
    refused = eve.send({"value.batch": "7"}, reason="mine")
    assert "batch has changed and is now '50'" in words(refused, 409)
    assert (app.get_job("sync").args["batch"], app.get_job("sync").policy["timeout"]) == (50, "2m")
    form_of(client, refused, "Save").send()
    job = app.get_job("sync")
    assert (job.args["batch"], job.policy["timeout"], job.overrides[-1].reason) == (7, "2m", "mine")


def test_a_job_runs_now_with_other_arguments_and_keeps_its_own(app, sync, client):
    form_of(client, "/job/run?name=sync", "Run now").send({"value.batch": "1"})
    assert [run.result for run in app.tick()] == [[1, "ada", True]]
    assert (app.get_job("sync").args["batch"], app.audit()[0].detail) == (500, "args.batch")


def test_what_was_a_secret_stays_off_the_forms(app, make_app, clock, client):
    def old(key: SecretStr, gone: SecretStr): ...

    def new(key: str, n: int = 0, **more): ...

    earlier = make_app(clock=clock)
    earlier.add_job("job", earlier.task(old, name="work"), "@daily", {"key": "hunter2", "gone": "hunter2"})
    app.task(new, name="work")
    app.tick()
    for page in ("/job?name=job", "/job/run?name=job", "/job/edit?name=job"):
        assert "gone" in (shown := client.get(page).text) and "hunter2" not in shown
    form_of(client, "/job/edit?name=job", "Save").send({"value.n": "1"})
    assert app.get_job("job").args == {"key": "hunter2", "gone": "hunter2", "n": 1}


def test_a_pause_has_a_reason_and_an_end_in_the_jobs_zone(app, clock, client):
    app.job("@hourly", name="sync", tz="Asia/Tokyo")(lambda: None)
    page = form_of(client, "/job/pause?name=sync", "Pause").send(reason="the bank is down", until="2027-01-04T11:00")
    assert "the bank is down" in words(page) and "Resumes in 2h" in words(page)
    assert app.get_job("sync").paused_until == clock.now() + timedelta(hours=2)


@on_each_database
def test_a_pause_says_what_goes_on_and_offers_to_stop_it(app, clock, client):
    app.job("@hourly", name="sync", retry=Retry(delay="10m"))(lambda: 1 / 0)
    app.tick()
    clock.advance("1h")
    (retrying,) = app.tick()
    app.backfill("sync", "2027-01-03T21:00", "2027-01-03T23:00")
    going = "1 run waiting to retry or to continue, 3 runs of a backfill."
    assert going in words(client.get("/job/pause?name=sync"))
    asked = form_of(client, "/job/pause?name=sync", "Pause").send(stop="on")
    assert "Cancel 4 runs of sync?" in words(asked) and app.get_job("sync").state == "active"
    page = form_of(client, "/job/pause?name=sync", "Pause").send()
    assert f"The pause does not hold {going}" in words(page)
    form_of(client, form_of(client, page, "Stop them").send(), "Cancel 4 runs").send()
    app.run_now("sync")
    asked = form_of(client, "/job/pause?name=sync", "Pause").send(stop="on", reason="stop it all")
    assert "does not hold" not in words(form_of(client, asked, "Cancel 1 run").send())
    clock.advance("30m")
    assert (app.tick(), app.get_run(retrying).state, len(app.runs(state="cancelled"))) == ([], "cancelled", 5)


def test_a_backfill_is_counted_first_shows_its_progress_and_can_be_stopped(app, client):
    app.job("@hourly", name="sync", rate="2/h")(lambda: None)
    asked = form_of(client, "/job?name=sync", "Backfill").send(start="2027-01-03T00:00", end="2027-01-03T23:00")
    assert "Backfill 24 runs of sync?" in words(asked) and app.audit() == [] and len(app.runs()) == 1
    form_of(client, asked, "Backfill 24 runs").send()
    app.tick()
    page = client.get("/job?name=sync")
    assert "Backfill: 2 of 24 runs ended." in words(page)
    page = form_of(client, form_of(client, page, "Stop the backfill").send(), "Cancel 22 runs").send()
    assert "Backfill:" not in words(page) and [run.kind for run in app.runs(state="pending")] == ["scheduled"]


def test_a_skipped_run_is_no_longer_next_and_one_that_has_started_is_left_alone(app, clock, client):
    app.job("@hourly", name="sync", retry=Retry(delay="10m"))(lambda: 1 / 0)
    ada, bob = (form_of(client, "/job?name=sync", "Skip next") for _ in range(2))
    page = ada.send()
    assert "Next occurrences Mon 04 Jan 2027, 02:00" in words(page) and "Next run in 2h" in words(page)
    assert "no longer planned" in words(bob.send(), 409)
    late = form_of(client, page, "Skip next")
    clock.advance("2h")
    (started,) = app.tick()
    assert "no longer planned" in words(late.send(), 409) and app.get_run(started).state == "pending"


def test_an_approval_needs_a_unit_and_says_when_it_runs_and_ends(app, clock, shop, client):
    page = words(client.get("/approvals"))
    assert "First run Mon 04 Jan 2027, 09:00" in page and "Ends 2d after approval, on Wed 06 Jan 2027, 04:00" in page
    assert "would never run" in client.get("/approvals/preview", params={"of": shop.request, "ttl": "30m"}).text
    form = form_of(client, "/approvals", "Approve")
    assert "bad duration '30': give a unit" in words(form.send(ttl="30"), 422)
    form.send(ttl="30d")
    assert app.get_job(shop.request).expires_at == clock.now() + timedelta(days=30)


def test_a_request_that_changed_after_it_was_shown_is_not_approved(app, shop, client):
    form = form_of(client, "/approvals", "Approve")
    app.update_job(shop.request, args={"note": "sell the plants"})
    refused = form.send()
    assert "has changed since this page was loaded" in words(refused, 409)
    assert "sell the plants" in refused.text and app.get_job(shop.request).state == "pending_approval"


def test_a_rejected_request_cannot_be_run_from_its_page(app, shop, client):
    form_of(client, "/approvals", "Reject").send()
    page = client.get("/job", params={"name": shop.request})
    assert "rejected" in words(page) and "/job/run" not in page.text and "/job/backfill" not in page.text
    assert "is rejected, so it cannot run" in words(client.post(f"/job/run?name={shop.request}"), 409)


def test_only_an_operator_is_shown_the_forms(shop, client, client_as):
    for page in form_pages_of(shop):
        assert (client.get(page).status_code, client_as("reader").get(page).status_code) == (200, 403)
