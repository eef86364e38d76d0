"""What the pages say, and what their forms do."""

import re
from datetime import timedelta
from html import unescape
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Json, SecretStr
from sqlalchemy import text

from tests.support import wait_for
from tests.web.shop import LIMITS, on_each_database, pages_of, words
from tocsin import Await, BadArguments, Every, Once, Skip, Timetable, current
from tocsin.actions import Shell


@on_each_database
def test_the_pages_tell_what_happened_with_every_instance_down(shop, client):
    home = words(client.get("/"))
    assert "No instance is live, 1 job failing" in home
    assert "Succeeded 9 last 24 hours Failed 1 last 24 hours Skipped 0" in home
    assert "failing charge ConnectionError: the gateway is down" in home
    assert "awaiting input refund Asks for approved, comment" in home and "1 request" in home
    jobs = client.get("/jobs")
    assert "All 3 Failing 1 Active 2 Pending approval 1 Groups billing 1 search 1" in words(jobs)
    assert "charge billing failing At 02:30 every day UTC in 23h 30m" in words(jobs)
    assert re.findall(r'<a class="(\w+)" href="/runs/', jobs.text) == ["failed", *["succeeded"] * 3]
    assert "raise ConnectionError(" in words(client.get(f"/runs/{shop.failed}"))
    family = words(client.get(f"/runs/{shop.indexed}"))
    assert 'Result ["shoes", "hats"]' in family and family.count("warm succeeded") == 2
    assert "user-9 asks to run remind" in (queue := words(client.get("/approvals")))
    assert "At 09:00 every day Europe/Paris First run Mon 04 Jan 2027, 09:00" in queue and "water the plants" in queue
    for page in [*pages_of(shop), "/?window=1h", "/?window=6h", "/?window=7d", "/runs?state=running"]:
        assert client.get(page).status_code == 200


@on_each_database
def test_a_job_that_has_not_started_shows_as_overdue_and_in_the_backlog(clock, shop, client):
    clock.advance("66m")
    home = words(client.get("/"))
    assert "1 job overdue" in home and "overdue reindex" in home and "Backlog 1 oldest due 6m ago" in home
    for trouble, name in [("overdue", "reindex"), ("failing", "charge")]:
        assert re.findall(r'class="name"[^>]*>(\w+)', client.get(f"/jobs?state={trouble}").text) == [name]


def test_the_timeline_spans_a_day_unless_every_job_is_frequent(app, client):
    for schedule, window in [(Every("5s"), "5m"), (Every("10m"), "1h"), ("@hourly", "24h")]:
        app.job(schedule, name=window)(lambda: None)
        assert f'aria-current="true">{window}<' in client.get("/").text


def test_the_timeline_draws_a_run_over_the_coming_one_that_shares_its_place(app, client):
    app.job("* * * * *", name="poll", retry=1, run_on_start=True)(lambda: 1 / 0)
    app.tick()
    drawn = re.findall(r'<rect class="mark (\w+)"', client.get("/?window=24h").text)
    assert (drawn[0], drawn[-1]) == ("coming", "failed")


def test_the_overview_leads_to_the_failing_jobs_that_it_has_no_room_for(app, client):
    for number in range(6):
        app.job("@daily", name=f"job-{number}", retry=1, run_on_start=True)(lambda: 1 / 0)
    app.tick()
    assert "All failing 6" in words(client.get("/"))


def test_an_empty_store_and_a_healthy_one(app, client):
    assert "No jobs yet" in words(client.get("/")) and "No instance is running" in words(client.get("/instances"))
    with app:
        assert "Everything is on schedule" in words(client.get("/"))
        assert "live default plans and works 100" in words(client.get("/instances"))


def test_a_failed_run_of_no_job_needs_attention_for_a_day(app, clock, client):
    app.task(lambda: 1 / 0, name="divide", retry=1).enqueue()
    app.tick()
    assert "failed divide ZeroDivisionError" in words(client.get("/"))
    clock.advance("25h")
    assert "divide" not in words(client.get("/"))


def test_the_overview_is_not_green_after_a_one_off_failed_or_a_night_was_missed(app, clock, client):
    app.job("@hourly", name="hourly", misfire="skip")(lambda: None)
    app.add_job("one-off", app.task(lambda: 1 / 0, name="divide", retry=1), Once(clock.now() + timedelta(minutes=1)))
    app.tick()
    clock.advance("90m")
    with app:
        wait_for(lambda: app.runs("one-off", state="failed") and app.runs("hourly", state="skipped"))
        home = words(client.get("/"))
        assert "Some work failed, some work was missed" in home
        assert "failed one-off ZeroDivisionError" in home and "skipped hourly missed" in home
        app.wait(app.run_now("hourly"))
        assert "missed" not in words(client.get("/"))
    assert "UTC UTC" not in words(client.get("/job?name=one-off"))


def test_the_overview_is_not_green_while_work_finds_no_worker(app, clock, client):
    app.enqueue("unknown")
    clock.advance("6m")
    with app:
        home = client.get("/")
        assert 'verdict failed">1 problem' in home.text and "no live worker has this task" in words(home)


def test_a_failing_job_links_to_the_run_that_failed(app, client):
    errors = [ValueError("disk"), Skip("holiday")]

    @app.job("@daily", retry=1)
    def nightly():
        raise errors.pop(0)

    for _ in range(2):
        app.run_now("nightly")
        app.tick()
    [failed] = app.runs(state="failed")
    for page in ("/", "/job?name=nightly"):
        assert f"ValueError: disk #{failed.id}" in words(client.get(page))
    assert [job["name"] for job in client.get("/api/v1/jobs?state=failing").json()] == ["nightly"]
    assert client.get("/api/v1/jobs?state=overdue").json() == []


@pytest.mark.parametrize(
    ("error", "heading"),
    [
        (ValueError("no such table\n(Background: see the manual)"), "ValueError: no such table"),
        (ExceptionGroup("several", [KeyError("first")]), "ExceptionGroup: several (1 sub-exception)"),
    ],
)
def test_a_failed_attempt_is_headed_by_its_exception(app, client, error, heading):
    @app.task(retry=1)
    def fails():
        raise error

    run = fails.enqueue()
    app.tick()
    assert re.search(r"</span> (.*)</summary>", client.get(f"/runs/{run.id}").text)[1] == heading


def test_clock_changes_are_marked(app, clock, client):
    clock.set("2027-03-26T12:00:00Z")
    app.job("30 2 * * *", name="nightly", tz="Europe/Paris")(lambda: None)
    page = words(client.get("/job?name=nightly"))
    assert re.search(r"Sun 28 Mar 2027, 03:00 CEST in [\w ]+ Clock change", page) and page.count("Clock change") == 1


def test_every_kind_of_job_has_a_page_even_an_unreadable_one(app, clock, engine, client):
    app.job(Timetable(lambda day: day.day % 2 == 0, ["09:00"]), name="callable")(lambda: None)
    app.job(Every("1h", after_finish=True), name="delay")(lambda: None)
    app.job("@daily", name="off", enabled=False)(lambda: None)
    app.job(Every("100ms"), name="quick")(lambda: None)
    damage = {"schedule": "{", "tz": "Mars/Olympus", "policy": "[1]", "args": "{", "stats": "{", "facts": "{"}
    for column in damage:
        app.add_job(column, "delay", "@daily")
    app.tick()
    with engine.begin() as conn:
        for column, value in damage.items():
            conn.execute(text(f"UPDATE tocsin_jobs SET {column} = :v WHERE name = :n"), {"v": value, "n": column})
    for page in [
        "/",
        "/api/v1/jobs",
        *(f"/job?name={name}" for name in ["callable", "delay", "off", "quick", *damage]),
    ]:
        assert client.get(page).status_code == 200, page
    assert "Unreadable schedule" in words(client.get("/jobs"))


def test_users_text_stays_text(app, clock, client):
    markup = "<i>'\"&{{7*7}}"

    @app.job("@hourly", name=markup, args={"note": markup}, group=markup, metadata={markup: markup}, retry=1)
    def fails(note: Annotated[str, Field(description=markup, examples=[f"</textarea>{markup}"])]):
        current().save({markup: markup})
        raise ValueError(markup + "\udc80")

    app.task(lambda note: Await(markup, fields=[markup]), name="remind").enqueue(note=markup)
    app.task(Shell("echo '<i>'"), name="shell").enqueue()
    app.caller(markup, limits=LIMITS, context=markup).create_job("remind", {"every": "1h"}, {"note": markup})
    app.tick()
    clock.advance("1h")
    app.tick()
    app.pause(markup, actor=markup)
    asked = [(path, {}) for path in ["/", "/jobs", "/runs", "/tasks", "/approvals", "/audit"]]
    asked += [(f"/runs/{run.id}", {}) for run in app.runs()]
    asked += [(path, {"name": name}) for path in ["/job", "/task"] for name in (markup, f"{markup}?")]
    asked += [("/jobs", {"search": markup, "group": markup}), ("/runs", {"state": markup}), ("/audit", {"job": markup})]
    for path, query in asked:
        page = client.get(path, params=query)
        assert "<i>" not in page.text and "&lt;i&gt;" in page.text, path
        assert "default-src 'none'" in page.headers["content-security-policy"]


def test_no_page_shows_the_secrets_in_urls(app, client):
    secret = {"notify": "json://user:hunter2@127.0.0.1:1/", "ping": "http://127.0.0.1:1/hunter2"}
    app.job("@daily", name="told", **secret)(lambda: None)
    for page in ["/jobs", "/job?name=told", "/tasks", "/task?name=told", "/api/v1/jobs", "/api/v1/tasks"]:
        assert "told" in (shown := client.get(page).text) and "hunter2" not in shown
    assert "/task?name=tocsin.notify" not in client.get("/tasks").text


def test_every_list_is_paged(app, client):
    for number in range(55):
        app.task(lambda: None, name=f"task-{number:02}")
    app.add_jobs({"name": f"job-{number:02}", "task": "task-00", "schedule": "@daily"} for number in range(55))
    app.enqueue_many("task-01", [{}] * 55)
    app.task(lambda note: None, name="remind")
    for number in range(22):
        app.caller(f"user-{number}", limits=LIMITS).create_job("remind", {"every": "1h"}, {"note": ""})
    for link, item, count in [
        ("/", r"runs of (job-\d+)", 55),
        ("/jobs?search=job", r">(job-\d+)<", 55),
        ("/runs", r">#(\d+)<", 55),
        ("/tasks", r">(task-\d+)<", 55),
        ("/audit", r">(job-\d+)<", 55),
        ("/approvals", r">(user-\d+) <", 22),
    ]:
        pages = []
        while link:
            page = client.get(link).text
            pages.append(re.findall(item, page))
            link = (more := re.search(r'rel="next" href="([^"]+)"', page)) and unescape(more[1])
        found = [name for page in pages for name in page]
        assert len(pages) > 1 and len(found) == len(set(found)) == count, item


def test_an_approver_sees_how_long_a_job_lasts_and_all_of_its_arguments(app, shop, client):
    asker = app.caller("user-2", limits=LIMITS)
    once = asker.create_job("remind", {"at": "2027-02-01"}, {"note": "hi\u202e\U000e0041"})
    page = client.get("/approvals", params={"job": once.name})
    assert r"hi\u202e\udb40\udc41" in words(page) and 'name="ttl"' not in page.text
    assert "Ends 2d after approval, on" in words(client.get("/approvals"))
    asker.create_job("remind", {"every": "7d"}, {"note": "weekly"})
    assert words(client.get("/approvals")).count("before its next occurrence") == 1


def test_a_link_to_a_removed_job_leads_to_its_history(app, client):
    app.add_job("gone", "anything", "@daily")
    app.run_now("gone")
    app.remove_job("gone")
    assert "gone cancelled" in words(client.get("/job?name=gone", follow_redirects=True))


class Login(BaseModel):
    user: str = Field(examples=["ada"])
    password: SecretStr | None = None


def test_an_argument_that_is_a_secret_reaches_no_page_and_no_reader(app, client, client_as):
    @app.task
    def remind(key: SecretStr, logins: list[Login]): ...

    args = {"key": "hunter2", "logins": [{"user": "bob", "password": "hunter2"}]}
    run = app.enqueue(remind, args)
    app.add_job("added", remind, "@daily", args)
    app.caller("user-1", limits=LIMITS).create_job("remind", {"every": "1h"}, args)
    for page in (f"/runs/{run.id}", "/job?name=added", "/approvals"):
        assert "bob" in (shown := client.get(page).text) and "hunter2" not in shown
    app.run_now("added")
    app.tick()
    for route in ("runs", f"runs/{run.id}", "jobs", "jobs/added", "stats/added"):
        assert "bob" in (shown := client_as("reader").get(f"/api/v1/{route}").text) and "hunter2" not in shown
        assert "hunter2" in client.get(f"/api/v1/{route}").text


class Account(BaseModel, populate_by_name=True):
    key: SecretStr = Field(alias="apiKey", min_length=7)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Account, {"key": "hunter2"}),
        (Json[Login], '{"user": "bob", "password": "hunter2"}'),
        (dict[Annotated[str, Field(pattern="^k")], SecretStr], {"key": "hunter2"}),
    ],
)
def test_a_secret_is_starred_in_any_form(app, client_as, kind, value):
    @app.task
    def use(given: kind, note: str): ...

    run = app.enqueue(use, {"given": value, "note": "plain"})
    for path in (f"/runs/{run.id}", f"/api/v1/runs/{run.id}"):
        assert "plain" in (shown := client_as("reader").get(path).text) and "hunter2" not in shown


def test_a_secret_shows_in_no_refusal_and_no_default(app, make_app, clock, client):
    @app.task
    def use(account: Account, key: SecretStr = "hunter2"): ...

    app.tick()
    for sender in (app, make_app(clock=clock)):
        with pytest.raises(BadArguments, match="apiKey") as refusal:
            sender.enqueue("use", {"account": {"apiKey": "hunt"}})
        assert "hunt" not in str(refusal.value)
    for path in ("/task?name=use", "/api/v1/tasks"):
        assert "apiKey" in (shown := client.get(path).text) and "hunter2" not in shown


def test_forms_for_groups_removal_and_rejection(app, shop, client):
    client.post("/group/pause?group=billing", data={"confirmed": "1"})
    assert app.get_job("charge").state == "paused"
    client.post("/group/resume?group=billing", data={"confirmed": "1"})
    assert app.get_job("charge").state == "active"
    client.post(f"/approvals/reject?name={shop.request}")
    assert "not waiting for approval" in words(client.post(f"/approvals/approve?name={shop.request}"), 409)
    client.post(f"/job/remove?name={shop.request}")
    assert [job.name for job in app.jobs()] == ["charge", "reindex"]


def test_a_bad_request_gets_a_page_that_names_the_cause(shop, client):
    for path, status, cause in [
        ("/job?name=chrage", 404, "no job named 'chrage'"),
        ("/job?name=%00", 404, "no job named"),
        ("/job", 422, "name"),
        ("/task?name=send_emial", 404, "did you mean 'send_email'"),
        ("/runs/abc", 422, "run_id"),
        ("/runs/" + "9" * 30, 404, "no run"),
        ("/runs?before=-1", 404, "no run"),
        ("/audit?before=-1", 422, "before"),
        ("/?window=2y", 422, "window"),
        ("/?after=%00", 422, "name"),
        ("/nowhere", 404, "Not Found"),
    ]:
        assert cause in words(client.get(path), status), path
    assert "max_payload" in words(client.post("/task?name=remind", data={"value.note": "x" * 2_000_000}), 413)
    assert "'soon'" in words(client.post("/job/backfill?name=charge", data={"start": "soon", "end": "soon"}), 422)
    assert "files" in words(client.post("/task?name=remind", files={"value.note": b"x"}), 400)
    broken = {"Content-Type": "multipart/form-data; boundary=x"}
    assert client.post("/task?name=remind", content="garbage", headers=broken).status_code == 400
