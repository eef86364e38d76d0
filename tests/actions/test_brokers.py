import json
import uuid

import celery
import pytest

from tests.services import server_url
from tests.support import ROOT, free_port, python_path, wait_for
from tocsin import BadInput
from tocsin.actions import Amqp, Celery
from tocsin.bus.amqp import open_channel, parameters


@pytest.fixture
def broker(monkeypatch):
    monkeypatch.setenv("BROKER_URL", url := server_url("rabbitmq"))
    return url


@pytest.fixture
def channel(broker):
    with open_channel(parameters(broker)) as channel:
        yield channel


@pytest.fixture
def queue(channel, monkeypatch):
    monkeypatch.setenv("QUEUE", name := f"tocsin-test-{uuid.uuid4().hex}")
    yield name
    channel.queue_delete(name)
    channel.exchange_delete(name)


def test_the_amqp_example_publishes_a_persistent_message(run_example, channel, queue):
    channel.queue_declare(queue, durable=True)
    run = run_example("amqp_job", "invoices")
    _, properties, body = channel.basic_get(queue, auto_ack=True)
    assert (run.state, properties.message_id, properties.delivery_mode) == ("succeeded", str(run.id), 2)
    assert json.loads(body).items() >= {"run_id": run.id, "job": "invoices", "args": {"currency": "EUR"}}.items()


def test_a_message_that_no_queue_takes_is_retried(app, run_once, clock, broker, channel, queue):
    run = run_once(Amqp(broker, routing_key=queue))
    assert run.state == "pending"
    assert "no queue takes" in run.reason
    channel.queue_declare(queue, durable=True)
    clock.advance("30s")
    assert app.tick()[0].state == "succeeded"
    assert channel.basic_get(queue, auto_ack=True)[1].message_id == str(run.id)


def test_a_missing_exchange_is_named(run_once, broker, queue):
    run = run_once(Amqp(broker, exchange=queue))
    assert run.state == "pending"
    assert queue in run.reason


def amqp_action(url, queue):
    return Amqp(url, routing_key=queue)


def celery_action(url, queue, **options):
    sender = celery.Celery(broker=url, set_as_current=False)
    sender.conf.task_queues = {queue: {"no_declare": True}}
    return Celery(sender, "any", exchange="", routing_key=queue, queue=queue, **options)


@pytest.mark.parametrize("action", [amqp_action, celery_action])
def test_a_message_that_the_broker_refuses_is_retried(run_once, broker, channel, queue, action):
    channel.queue_declare(queue, durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    assert run_once(action(broker, queue), name="fits").state == "succeeded"
    assert run_once(action(broker, queue), name="overflows").state == "pending"


@pytest.mark.parametrize("action", [amqp_action, celery_action])
def test_a_broker_that_is_down_means_a_retry(run_once, caplog, action):
    run = run_once(action(f"amqp://user:hunter2@127.0.0.1:{free_port()}/", "any"))
    assert run.state == "pending"
    assert "refused" in run.reason
    assert "hunter2" not in f"{run.errors} {caplog.text}"


def test_celery_gets_the_options_and_the_facts(run_once, broker, channel, queue):
    channel.queue_declare(queue, durable=True)
    run = run_once(celery_action(broker, queue, args=[7]), {"team": "sales"})
    _, properties, body = channel.basic_get(queue, auto_ack=True)
    assert json.loads(body)[:2] == [[7], {"team": "sales"}]
    assert properties.headers.items() >= {"id": run.result, "tocsin_run_id": run.id}.items()


def test_the_celery_example_reaches_a_worker(run_example, processes, queue):
    run = run_example("celery_job", "weekly_report")
    quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "--hostname", queue]
    command = ["-m", "celery", "-A", "celery_job:celery", "worker", "--pool", "solo", *quiet]
    worker = processes.python(*command, PYTHONPATH=python_path(ROOT / "examples"))
    wait_for(lambda: f"report for sales: task {run.result}, run {run.id}" in worker.log.read_text(), 60)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Amqp("http://127.0.0.1", routing_key="q"),
        lambda: Amqp("amqp://127.0.0.1"),
        lambda: Amqp("amqp://127.0.0.1", routing_key="é" * 200),
        lambda: Celery("amqp://127.0.0.1", "task"),
        lambda: Celery(celery.Celery(set_as_current=False), ""),
        lambda: Celery(celery.Celery(set_as_current=False), "task", kwargs={}),
    ],
)
def test_bad_values_are_refused(make):
    with pytest.raises(BadInput):
        make()


def test_a_double_slash_is_the_default_virtual_host(run_once, broker, channel, queue):
    channel.queue_declare(queue, durable=True)
    assert run_once(Amqp(f"{broker.rstrip('/')}//", routing_key=queue)).state == "succeeded"


REPORTS = """
from celery import shared_task

@shared_task(name="{queue}", time_limit=60, ignore_result=True)
def report(): ...
"""


def test_celery_sends_as_beat_does(run_once, broker, channel, queue, tmp_path, monkeypatch):
    (tmp_path / f"{queue.replace('-', '_')}.py").write_text(REPORTS.format(queue=queue))
    monkeypatch.syspath_prepend(tmp_path)
    channel.queue_declare(queue, durable=True)
    brokers = [f"amqp://127.0.0.1:{free_port()}/", broker]
    sender = celery.Celery(broker=brokers, include=[queue.replace("-", "_")], set_as_current=False)
    sender.conf.task_default_queue = f"{queue}-default"
    sender.conf.task_routes = {queue: {"queue": queue, "priority": 7}}
    assert run_once(Celery(sender, queue)).state == "succeeded"
    _, properties, _ = channel.basic_get(queue, auto_ack=True)
    assert (properties.priority, properties.headers["timelimit"][0]) == (7, 60)
    assert properties.headers["ignore_result"] is True
