"""A project with a real worker and real web servers."""

import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.faults.proxy import Proxy
from tests.services import PORTS, engine_for, program
from tests.support import free_port, lines, wait_for

FULL = bool(os.environ.get("TEST_DJANGO_FULL"))
RUNS = 340 if FULL else 12  # of each of three kinds
WAYS = {
    "sqlite": ("sqlite", {}),
    "postgres-kept": ("postgres", {"CONN_MAX_AGE": None}),
    "mysql": ("mysql", {}),
}
if FULL:
    WAYS["postgres"] = "postgres", {}
    WAYS["postgres-pool"] = "postgres", {"OPTIONS": {"pool": {"max_size": 4}}, "CONN_HEALTH_CHECKS": True}
    WAYS["mysql-kept"] = "mysql", {"CONN_MAX_AGE": None}
SERVERS = {
    "gunicorn": "-m gunicorn site_config.wsgi --bind 127.0.0.1:{} --threads 4",
    "uvicorn": "-m uvicorn site_config.asgi:application --port {}",
    "runserver": "manage.py runserver 127.0.0.1:{} --noreload",
}
SESSIONS = {
    "postgres": "SELECT pid FROM pg_stat_activity WHERE datname = current_database()",
    "mysql": "SELECT id FROM information_schema.processlist WHERE db = DATABASE()",
}


def script(project, *calls):
    project.manage("shell", "-v0", "-c", "; ".join(["from mill.live import *", *calls]))


@pytest.mark.timeout(1800 if FULL else 120)
@pytest.mark.parametrize(("database", "keeping"), WAYS.values(), ids=WAYS)
def test_transactions_and_orm_runs_through_an_outage(project, database, empty_database, keeping):
    with ExitStack() as stack:
        proxy = None if database == "sqlite" else stack.enter_context(Proxy(empty_database, PORTS[database]))
        project.use(proxy.url if proxy else empty_database, **keeping)
        project.manage("migrate", "--run-syncdb")
        with engine_for(empty_database).connect() as conn:
            assert conn.exec_driver_sql("SELECT count(*) FROM tocsin_version").scalar() == 1
        worker = project.start("tocsin", "run")
        script(project, "transactions('default')", f"load({4 if proxy else RUNS})")
        if proxy:
            with proxy.cut():
                wait_for(lambda: "failed" in worker.log.read_text().rpartition("inside atomic()")[2])
            script(project, f"load({RUNS})")
            opened = {int(line) for line in lines(project.folder / "sessions")}
            with engine_for(empty_database, isolation_level="AUTOCOMMIT").connect() as conn:

                def left_open():
                    return len(opened & set(conn.exec_driver_sql(SESSIONS[database]).scalars()))

                # A slot is free just before its thread is, so it can have two threads. Steps and children add 4.
                wait_for(lambda: 0 < left_open() <= 24 if keeping else left_open() == 0)
        worker.terminate()
        assert worker.wait(60) == 0


def test_a_second_alias_and_supervised_processes(project, tmp_path):
    project.use(f"sqlite:///{tmp_path}/jobs.db", "jobs")
    project.set('TOCSIN = {"DATABASE": "jobs"}')
    project.manage("migrate", "--run-syncdb")
    assert not (tmp_path / "jobs.db").exists()
    worker = project.start("tocsin", "run", "--processes", "2", "--settings", "site_config.settings")
    default_is_not_joined = "transaction.atomic().__enter__(); tasks.fill.enqueue('apart')"
    script(
        project,
        "transactions('jobs')",
        "assert {each.slots for each in app.health().instances} == {10}",
        default_is_not_joined,
    )
    assert "apart" in project.manage("tocsin", "runs", "--json")
    worker.terminate()
    assert worker.wait(60) == 0


def test_check_reports_settings_and_declarations(project):
    project.set('TOCSIN = {"slot": 3}\nDATABASES["default"]["OPTIONS"] = {}')
    project.append("mill/jobs.py", 'app.task(Command("clearsession"))')
    (project.folder / "site_config/jobs.py").write_text('from tocsin.django import app\napp.job("61 * * * *")(print)')
    project.set('INSTALLED_APPS += ["site_config"]')
    printed = project.manage("check", code=1)
    for words in ("(tocsin.E001) settings.TOCSIN", "'slots'", "(tocsin.E001) site_config.jobs", "61", "tocsin.W001"):
        assert words in printed
    assert "'clearsessions'" in printed and "Traceback" not in printed
    assert "settings.TOCSIN" in project.manage("tocsin", "run", "--skip-checks", code=2)


@pytest.mark.parametrize("server", SERVERS if FULL else ["uvicorn"])
def test_the_dashboard_in_a_browser(project, processes, server):
    path = program("chromium", "chromium-browser", "google-chrome")
    script(
        project,
        "from django.core.management import call_command; from django.contrib.auth.models import User",
        "call_command('migrate', verbosity=0)",
        "User.objects.create_superuser('ada', password='pw')",
        "User.objects.create_user('eve', password='pw', is_staff=True)",
    )
    origin = f"http://127.0.0.1:{(port := free_port())}"
    process = processes.python(*SERVERS[server].format(port).split(), HOME=project.folder)
    wait_for(lambda: origin in process.log.read_text(), 90)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])

        def signed_in(name):
            page = browser.new_context().new_page()
            page.set_default_timeout(90_000)
            page.goto(f"{origin}/ops/tocsin/job?name=mill.count")
            page.fill("[name=username]", name)
            page.fill("[name=password]", "pw")
            page.click("[type=submit]")
            return page

        expect(signed_in("eve").locator("body")).to_have_text("403 Forbidden")
        page, faults = signed_in("ada"), []
        page.get_by_role("link", name="Pause…", exact=True).first.click()
        page.get_by_role("button", name="Pause", exact=True).first.click()
        expect(page.get_by_role("button", name="Resume", exact=True).first).to_be_visible()
        page.on("pageerror", faults.append)
        page.on("response", lambda answer: answer.status < 400 or faults.append(answer.url))
        page.get_by_role("link", name="Audit", exact=True).first.click()
        expect(page.locator("main")).to_contain_text("ada")
        assert faults == []
        page.goto(f"{origin}/admin/")
        page.get_by_role("link", name="Dashboard").first.click()
        expect(page).to_have_url(f"{origin}/ops/tocsin/")
    process.terminate()
    process.wait(60)
