"""The main journeys in Chromium, standalone and mounted under a prefix."""

from pathlib import Path

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from tests.support import wait_for
from tests.web.browsing import press, refreshes_until, shows
from tests.web.shop import TOKEN, form_pages_of, pages_of, served
from tocsin import Fail, current, step
from tocsin.actions import Shell

both_ways = pytest.mark.parametrize("prefix", ["", "/ops/tocsin"])


@both_ways
def test_from_a_failure_on_the_overview_to_its_retry(app, shop, page, address):
    assert page.url == f"{address}/"
    shows(page, "1 job failing")
    press(page, f"#{shop.failed}", "link")
    shows(page, 'raise ConnectionError("the gateway is down")')
    shop.gateway_is_up = True
    press(page, "Retry")
    shows(page, "Queued again")
    app.tick()
    refreshes_until(page, '"charged"')


@pytest.mark.parametrize("prefix", [""])
def test_finding_a_job_by_keyboard_and_operating_it(app, page):
    press(page, "Jobs", "link")
    page.wait_for_url("**/jobs")
    page.keyboard.type("/REIND\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="reindex").press("Enter")
    press(page, "Pause…", "link")
    press(page, "Pause")
    shows(page, "paused by web")
    press(page, "Resume")
    shows(page, "Resumed.")
    page.get_by_label("From").fill("2027-01-03T23:00")
    press(page, "Backfill")
    press(page, "Backfill 2 runs")
    shows(page, "Backfill queued")
    press(page, "Run now")
    page.once("dialog", lambda question: question.accept())
    press(page, "Cancel")
    shows(page, "Cancelled.")
    actions = [entry.action for entry in app.audit("reindex")]
    assert actions == ["cancel", "run_now", "backfill", "resume", "pause"]


@both_ways
def test_starting_a_task_answering_a_run_and_approving_a_request(app, shop, page, address):
    press(page, "Tasks", "link")
    press(page, "send_email", "link")
    expect(page.locator("[name='value.to']")).to_have_value("ada@example.com")
    page.get_by_role("combobox", name="style").select_option("html")
    page.get_by_role("textbox", name="copies").fill("many")
    press(page, "Start")
    shows(page, "bad copies 'many'")
    page.get_by_role("textbox", name="copies").fill("2")
    press(page, "Start")
    shows(page, "Queued.")
    assert (
        app.runs(task="send_email")[0].args.items() >= {"to": "ada@example.com", "copies": 2, "style": "html"}.items()
    )

    press(page, "Overview", "link")
    press(page, "refund", "link")
    page.get_by_role("combobox", name="approved").select_option("yes")
    press(page, "Send and continue")
    shows(page, "Input sent.")
    app.tick()
    assert app.get_run(shop.refund).result["approved"] is True

    press(page, "Approvals", "link")
    press(page, "Approve")
    shows(page, "Nothing is waiting for approval.")
    assert app.get_job(shop.request).state == "active"


def test_refreshing_keeps_what_is_typed_and_says_when_it_has_stopped(shop, page, address):
    page.goto(f"{address}/runs/{shop.refund}")
    page.get_by_role("textbox", name="comment").fill("half a sent")
    page.get_by_role("heading", level=1).click()
    page.route("**/runs/*", lambda route: route.abort())
    refreshes_until(page, "Not updating")
    page.unroute("**/runs/*")
    page.route("**/runs/*", lambda route: route.fulfill(body='<div id="run" data-live>changed</div>'))
    refreshes_until(page, "Live")
    expect(page.get_by_role("textbox", name="comment")).to_have_value("half a sent")


def test_a_log_is_followed_as_it_grows_unless_one_has_scrolled_up(app, page, address):
    command = "seq 200; for part in one two; do until [ -e $part ]; do sleep 0.02; done; seq 50; echo part $part; done"
    run = app.task(Shell(command), name="backup").enqueue()
    log, distance = page.locator("#log pre"), "log => log.scrollHeight - log.scrollTop - log.clientHeight"
    with app:
        wait_for(lambda: app.logs(run))
        page.goto(f"{address}/runs/{run.id}")
        Path("one").touch()
        refreshes_until(page, "part one")
        assert log.evaluate(distance) < 4 < log.evaluate("log => log.scrollTop")
        log.evaluate("log => log.scrollTop = 100")
        Path("two").touch()
        refreshes_until(page, "part two")
        assert log.evaluate("log => log.scrollTop") == 100


def test_searching_runs_and_retrying_a_selection_and_then_the_rest(app, page):
    app.task(lambda: 1 / 0, name="sync", retry=1)
    runs = [app.enqueue("sync", tags=["customer:7"]).id for _ in range(3)]
    app.tick()
    press(page, "Runs", "link")
    page.get_by_text("By time, tag").click()
    page.get_by_label("Tag").fill("customer:7")
    page.get_by_label("Search runs").fill("ZERO")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Select all").check()
    page.get_by_label(f"Select run {runs[0]}").uncheck()
    with page.expect_response("**/runs?*"):
        page.clock.fast_forward(5000)
    press(page, "Retry selected")
    press(page, "Retry 2 runs")
    shows(page, "Queued again")
    assert [app.get_run(run).state for run in runs] == ["failed", "pending", "pending"]
    press(page, "Retry all that match")
    page.get_by_role("button", name="Retry 1 run").dblclick()
    shows(page, "No run matches")
    assert app.get_run(runs[0]).state == "pending"


def test_pausing_a_queue_and_forgetting_a_host(make_app, app, clock, page):
    other = make_app(clock=clock, host="web-2")
    other.job("@daily", name="rotate", each_host=True)(lambda: None)
    other.tick()
    press(page, "Queues", "link")
    press(page, "Pause", "link")
    page.get_by_label("Reason").fill("a migration")
    page.get_by_label("such as 4h").fill("4h")
    press(page, "Pause")
    shows(page, "resumes in 4h: a migration")
    press(page, "Resume")
    press(page, "Instances", "link")
    press(page, "Forget")
    press(page, "Forget it")
    shows(page, "Forgotten.")
    assert [entry.action for entry in app.audit(limit=4)] == ["forget", "retire", "resume", "pause"]


def test_sending_a_message_and_retrying_from_a_step(app, page, address):
    parcels = []

    @step(retry=1)
    def ship(parcel):
        parcels.append(parcel)
        if len(parcels) == 1:
            raise Fail("no courier")

    run = app.task(lambda: ship(current().receive("packed")), name="order").enqueue()
    app.tick()
    page.goto(f"{address}/runs/{run.id}")
    page.get_by_role("combobox", name="Kind of message").select_option("text")
    page.get_by_role("textbox", name="message").fill("box 7")
    press(page, "Send the message")
    shows(page, "Message sent")
    app.tick()
    refreshes_until(page, "no courier")
    expect(page.locator("main")).not_to_contain_text("Message sent")
    page.get_by_role("button", name="Retry from here").last.click()
    press(page, "Retry from this step")
    shows(page, "Queued again")
    app.tick()
    assert (app.get_run(run).state, parcels) == ("succeeded", ["box 7", "box 7"])


def test_signing_out_and_in_and_the_theme(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    press(page, "Switch between light and dark")
    assert (dark := background()) != light
    press(page, "Sign out")
    page.get_by_label("Token").fill("a guess")
    press(page, "Sign in")
    shows(page, "That is not the operator's token.")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Sign in")
    shows(page, "Timeline")
    assert background() == dark


def test_every_page_fits_a_phone(app, shop, page, address):
    app.add_job("w" * 200, "reindex", "@hourly", group="g" * 200)
    app.run_now("w" * 200)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in [*pages_of(shop), *form_pages_of(shop), f"/job?name={'w' * 200}"]:
        page.goto(address + path)
        too_wide = "[...document.querySelectorAll('html, .card')].some(part => part.scrollWidth > part.clientWidth)"
        assert not page.evaluate(too_wide), path


@pytest.mark.parametrize("prefix", [""])
def test_a_phone_leaves_room_for_the_name_of_what_failed(app, page):
    app.task(lambda: 1 / 0, name="refund_order", retry=1)
    app.enqueue_many("refund_order", [{}] * 12)
    app.tick()
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    assert page.locator(".items .name", has_text="refund_order").bounding_box()["height"] < 30  # one line


def test_a_form_on_another_origin_changes_nothing(app, page, address):
    form = HTMLResponse(f'<form method="post" action="{address}/job/pause?name=charge"><button>Go</button></form>')
    neighbour = FastAPI()
    neighbour.get("/")(lambda: form)
    with served(neighbour) as elsewhere:
        tab = page.context.new_page()
        tab.goto(elsewhere)
        press(tab, "Go")
        shows(tab, "did not come from the dashboard's own pages")
    assert app.get_job("charge").state == "active"


@pytest.mark.parametrize("prefix", [""])
def test_the_groups_take_one_line_of_a_phone(app, page, address):
    app.add_jobs({"name": f"job-{n}", "task": "sync", "schedule": "@daily", "group": f"shop-{n}"} for n in range(45))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{address}/jobs")
    assert page.get_by_role("navigation", name="Groups").bounding_box()["height"] < 50
