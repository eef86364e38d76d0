"""What log handlers and error trackers get from a run, tried with Sentry's SDK and structlog."""

import importlib
import logging
import sys

import pytest
import sentry_sdk
import structlog
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from tocsin import Fail, Retry, RetryAfter, Skip, current

log = logging.getLogger("shop")


@pytest.fixture
def sentry_events(request):
    """Without the default integrations, which would patch the whole test process. They do not read the log."""
    events = []

    class Keeping(Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    options = {"default_integrations": False, "integrations": getattr(request, "param", [])}
    sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Keeping(), **options)
    yield events
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


def stacks(event):
    return [
        (one["type"], one["value"], [frame["function"] for frame in one["stacktrace"]["frames"]][-2:])
        for one in event["exception"]["values"]
    ]


def test_records_carry_the_run_and_yield_to_the_callers_extra(memory, caplog):
    @memory.task
    def in_thread():
        log.warning("plain")
        log.warning("own", extra={"task": "mine", "attempt": "second"})

    @memory.job("@yearly", run_on_start=True)
    async def on_loop():
        log.warning("async")

    run = in_thread.enqueue()
    ids = {one.task: one.id for one in memory.tick() if one.state == "succeeded"}
    log.warning("outside", extra={"job": "free"})
    facts = {
        record.msg: [getattr(record, key, "none") for key in ("run_id", "job", "task", "attempt")]
        for record in caplog.records
    }
    assert facts == {
        "plain": [run.id, None, "in_thread", 1],
        "own": [run.id, None, "mine", "second"],
        "async": [ids["on_loop"], "on_loop", "on_loop", 1],
        "outside": ["none", "free", "none", "none"],
    }


def test_structlog_binds_its_own_task_and_reaches_the_runs_log(memory, caplog):
    bound = structlog.wrap_logger(log, [structlog.stdlib.render_to_log_kwargs], structlog.stdlib.BoundLogger)

    @memory.task(logs=True)
    def ship():
        bound.info("packing")
        bound.warning("shipped", task="parcel")

    run = ship.enqueue()
    assert memory.tick()[0].state == "succeeded"
    adds_extra = structlog.stdlib.ProcessorFormatter(
        structlog.processors.KeyValueRenderer(key_order=["event", "task", "run_id"]),
        foreign_pre_chain=[structlog.stdlib.ExtraAdder()],
    )
    (record,) = caplog.records
    assert adds_extra.format(record).startswith(f"event='shipped' task='parcel' run_id={run.id}")
    assert [line.split()[-1] for line in memory.logs(run).splitlines()] == ["packing", "shipped"]


@pytest.mark.parametrize("sentry_events", [[], [LoggingIntegration(event_level=logging.ERROR)]], indirect=True)
def test_sentry_gets_one_event_with_a_stack_for_each_failed_run_and_no_other(memory, sentry_events):
    def charge():
        raise ValueError("declined")

    @memory.task(retry=Retry(3, delay=0))
    def pay():
        charge()

    @memory.task
    async def give_up():
        raise Fail("no such order")

    @memory.task(retry=1, keep_args="never")
    def secret(card: str):
        raise ValueError("declined")

    @memory.task(retry=Retry(2, delay=0))
    def harmless(how: str):
        if how == "cancel":
            memory.cancel(current().run_id)
            raise InterruptedError
        if current().attempt == 1:
            raise Skip("closed") if how == "skip" else RetryAfter(0)

    run = pay.enqueue()
    give_up.enqueue()
    secret.enqueue("4242-4242")
    for how in ("skip", "later", "cancel"):
        harmless.enqueue(how)
    memory.tick()
    assert sorted(event["extra"]["task"] for event in sentry_events) == ["give_up", "pay", "secret"]
    events = {event["extra"]["task"]: event for event in sentry_events}
    assert stacks(events["pay"]) == [("ValueError", "declined", ["pay", "charge"])]
    assert (events["pay"]["extra"]["run_id"], events["pay"]["extra"]["attempt"]) == (run.id, 3)
    assert stacks(events["give_up"])[0][:2] == ("Fail", "no such order")
    assert "exception" not in events["secret"] and "4242-4242" not in str(events["secret"])


FAILING = """
from tocsin import Scheduler
app = Scheduler()

class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")

def charge():
    try:
        {}["card"]
    except KeyError as error:
        raise Declined(code=51) from error

@app.task(process=True, retry=1)
def pay():
    charge()
"""


def test_sentry_gets_the_stack_of_a_failure_in_a_child_process(
    file_store, tmp_path, monkeypatch, sentry_events, caplog
):
    (tmp_path / "failing_jobs.py").write_text(FAILING)
    monkeypatch.syspath_prepend(tmp_path)
    jobs = importlib.import_module("failing_jobs")
    del sys.modules["failing_jobs"]
    monkeypatch.setitem(sys.modules, "failing_jobs", jobs)
    jobs.pay.enqueue()
    jobs.app.tick()
    jobs.app._backend.close()
    (event,) = sentry_events
    assert stacks(event) == [("KeyError", "'card'", ["charge"]), ("Declined", "code 51", ["pay", "charge"])]
    assert caplog.text.count("raise Declined(code=51) from error") == 1
