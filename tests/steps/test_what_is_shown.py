"""What people are shown of a run with steps: its secrets, its tracebacks, and why its job is overdue."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr
from starlette.testclient import TestClient

import tocsin
from tocsin import Alert, Every, Fail, Once, Retry, current, step
from tocsin.web import create_app

PASSWORD = "hunter22"


def shown_to_a_reader(app, run):
    client = TestClient(create_app(app, auth=lambda request: "reader"))
    paths = f"/runs/{run.id}", f"/api/v1/runs/{run.id}", f"/api/v1/runs/{run.id}/steps"
    return "".join(client.get(path).raise_for_status().text for path in paths)


@pytest.mark.parametrize(("kind", "keep_args"), [(SecretStr, "always"), (str, "never")])
def test_a_secret_argument_is_starred_in_a_steps_failure(local, caplog, kind, keep_args):
    @step(retry=Retry(attempts=2, delay=0))
    def sign_in(password):
        raise PermissionError(f"{password} is wrong")

    @local.task(keep_args=keep_args)
    def sync(password: kind):
        sign_in(password if kind is str else password.get_secret_value())

    run = sync.enqueue(PASSWORD)
    local.tick()
    assert local.steps(run)[0].reason == "PermissionError: ********** is wrong"
    assert PASSWORD not in shown_to_a_reader(local, run)
    assert "will retry step 'sign_in': PermissionError: ********** is wrong" in caplog.text


class Login(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    user: str
    password: SecretStr = Field(alias="pw")


@pytest.mark.parametrize(("is_early", "field"), [(True, "pw"), (False, "password")])
def test_the_secret_fields_of_a_message_reach_only_the_handler(app, is_early, field):
    @app.task
    def sync():
        return current().receive("login", model=Login).password.get_secret_value() == PASSWORD

    run = sync.enqueue()
    if not is_early:
        app.tick()
    app.send("login", {"user": "ada", field: PASSWORD})
    assert app.tick()[0].result is True
    assert app.steps(run)[0].result == {"user": "ada", field: "**********"}
    assert PASSWORD not in shown_to_a_reader(app, run)


@dataclass(frozen=True)
class DeclinedError(Exception):
    code: int


@step(retry=1)
def charge():
    raise Fail("declined")


def blocking():
    charge()


async def awaiting():
    await charge.aio()


def timing_out():
    current().receive("never", timeout="1s")


def frozen():
    raise DeclinedError(5)


@pytest.mark.parametrize(
    ("handler", "functions"),
    [(blocking, ["charge", "blocking"]), (awaiting, ["charge", "awaiting"]), (timing_out, ["timing_out"])],
)
def test_tracebacks_have_only_the_programs_frames(local, clock, caplog, handler, functions):
    run = local.task(handler).enqueue()
    local.tick()
    clock.advance("2s")
    local.tick()
    assert re.findall(r", in (\w+)\n", local.get_run(run).errors[-1]) == functions
    assert re.findall(r", in (\w+)\n", local.steps(run)[0].error or "") == functions[:-1]
    assert "Traceback" in caplog.text
    assert str(Path(tocsin.__file__).parent) not in caplog.text


def test_frames_that_lead_to_an_unexpected_error_in_tocsin_stay(local):
    local.task(lambda: charge(1, 2), name="wrong").enqueue()
    [run] = local.tick()
    assert str(Path(tocsin.__file__).parent) in local.steps(run)[0].error


def test_an_exception_that_refuses_assignments_keeps_its_traceback(local):
    local.task(frozen, retry=1).enqueue()
    assert "in frozen\n" in local.tick()[0].errors[0]


@pytest.mark.parametrize("overlap", ["wait", "skip", "allow"])
def test_a_job_that_is_overdue_behind_a_sleep_names_the_run(app, clock, overlap):
    heard = []

    @app.task
    def page(alert: Alert):
        heard.append(alert.text)

    @app.job("*/10 * * * *", overlap=overlap, notify="page")
    def digest():
        current().sleep("3h")

    attempted = app.tick()
    while not attempted:
        clock.advance("1m")
        attempted = app.tick()
    for pause in ("10m", "6m"):
        clock.advance(pause)
        app.tick()
    told = [*heard, *(problem for problem in app.health().problems if "overdue" in problem)]
    assert len(told) == (2 if overlap == "wait" else 0)
    assert all(f"run {attempted[0].id} keeps its turn and waits for the end of a sleep" in each for each in told)


@pytest.mark.parametrize("wait", ["sleep", "gather", "retry"])
@pytest.mark.parametrize("schedule", ["1 0 * * *", Once("2027-01-04T00:01"), Every("1m", after_finish=True)], ids=str)
def test_a_run_that_keeps_no_occurrence_waiting_raises_no_alert(make_app, clock, schedule, wait):
    app, heard = make_app("memory", clock=clock, notify="page", notify_on="all"), []
    app.task(lambda alert: heard.append(alert.text), name="page")
    child = app.task(lambda: current().sleep("20h"), name="child")
    flaky = step(name="flaky", retry=Retry(2, delay="20h"))(lambda: 1 / 0)
    waits = {"sleep": lambda: current().sleep("20h"), "gather": lambda: current().gather([child.call()])}
    app.job(schedule, name="digest", warn_after="1m")(lambda: waits.get(wait, flaky)())
    for pause in ("0s", "1m", "10m", "19h"):
        clock.advance(pause)
        app.tick()
        health = app.health()
        assert ([each.code for each in health.problems], health.warnings, heard) == (["no_instance"], [], [])
    assert [run.state for run in app.runs("digest") if run.started_at] == ["pending"]
