"""A live instance keeps its runs, and a dead one keeps none."""

import os
import threading
from types import SimpleNamespace

import pytest

from tests.faults.forks import end
from tests.faults.journal import true_time
from tests.faults.proxy import Proxy
from tests.support import wait_for
from tocsin import current
from tocsin.engine.heartbeat import RENEWALS_PER_LEASE
from tocsin.store import clock as store_clock

LEASE = 1.5
CLAIM = rb"EXECUTE tocsin_claim"


def let_leases_pass(app, count):
    beats = []
    app.on("heartbeat")(beats.append)
    wait_for(lambda: len(beats) > count * RENEWALS_PER_LEASE)


@pytest.mark.parametrize("database", ["postgres"])
def test_a_blocked_event_loop_and_a_run_of_many_leases_are_taken_over_by_nobody(store, make_app):
    release, started = threading.Event(), []

    def lasts():
        started.append(current().run_id)
        release.wait(60)
        return current().cancelled

    async def blocks():
        return lasts()

    owner, rival = make_app(lease=LEASE), make_app(lease=LEASE)
    for app in (owner, rival):
        app.task(lasts), app.task(blocks)
    runs = [owner.enqueue("lasts"), owner.enqueue("blocks")]
    owner.start()
    wait_for(lambda: len(started) == 2)
    rival.start()
    let_leases_pass(rival, 3)
    release.set()
    assert [(run.result, run.attempt) for run in (rival.wait(run, 30) for run in runs)] == [(False, 1)] * 2
    assert len(started) == 2


@pytest.mark.parametrize("database", ["postgres"])
def test_a_run_with_a_longer_lease_rides_out_what_ends_its_neighbour(store, program, journal):
    with Proxy(store, 5432) as link:
        owner, rival = program(store=link.url, lease=1, own_lease=100), program(lease=LEASE, work=False)
        long, usual = rival.enqueue("own_lease"), rival.enqueue("waits")
        owner.start()
        wait_for(lambda: len(journal.read("saved")) == 2)
        rival.start()
        with link.cut():
            wait_for(lambda: rival.get_run(usual).state == "pending")
        journal.write("go")
        assert rival.wait(long, 30).state == rival.wait(usual, 30).state == "succeeded"
        owner.stop()
    assert len(journal.read("start", run=long.id)) == 1 < len(journal.read("start", run=usual.id))


@pytest.mark.parametrize("database", ["sqlite"])
def test_after_an_outage_an_owner_has_one_lease_to_come_back(store, program, serve, journal, engine):
    """Also when the store could be read throughout, and when another of its tasks has a shorter lease."""
    rival = program(lease=LEASE, work=False)
    run, owner = rival.enqueue("waits"), serve(lease=LEASE, own_lease=0.8 * LEASE)
    wait_for(lambda: journal.read("saved"))
    rival.start()
    let_leases_pass(rival, 0.25)
    with engine.connect() as conn:
        conn.exec_driver_sql("BEGIN IMMEDIATE")
        end(owner)
        wait_for(lambda: not any(instance.live for instance in rival.health().instances))
        ended = true_time()
    wait_for(lambda: rival.get_run(run).state == "pending")
    assert true_time() - ended >= LEASE


@pytest.mark.parametrize("database", ["postgres"])
def test_a_claim_that_lands_after_its_instance_was_given_up_is_recovered(store, program, serve):
    given_up = threading.Event()
    observer = program(lease=LEASE, work=False)
    run, gone = observer.enqueue("quick"), []
    observer.on("instance.gone")(gone.append)
    observer.start()
    with Proxy(store, 5432) as link:

        def hold():
            claimant.kill()
            given_up.wait(60)

        landed = link.drop_after(CLAIM, until=hold)
        claimant = serve(store=link.url)
        claimant.join(30)
        wait_for(lambda: gone)
        given_up.set()
        assert landed.wait(30)
    wait_for(lambda: observer.get_run(run).state == "running")
    program(lease=LEASE).start()
    assert observer.wait(run, 30).host.endswith(f":{os.getpid()}")


@pytest.mark.parametrize("database", ["postgres"])
def test_a_claim_whose_reply_comes_after_a_lapse_starts_nothing(store, program, journal):
    rejoined = threading.Event()
    with Proxy(store, 5432) as link:
        owner, rival = program(store=link.url, lease=LEASE), program(lease=LEASE)
        run = rival.enqueue("quick")
        link.hold_reply(CLAIM, until=lambda: rejoined.wait(60))
        owner.start()
        wait_for(lambda: rival.get_run(run).state == "running")
        with link.stalled(), rival:
            assert rival.wait(run, 30).state == "succeeded"
        let_leases_pass(owner, 0.5)
        rejoined.set()
        later = rival.wait(rival.enqueue("quick"), 30)
        owner.stop()
    assert [start.run for start in journal.read("start")] == [run.id, later.id]


def test_a_slow_answer_does_not_set_the_clock_back_but_a_real_step_does(monkeypatch):
    host = SimpleNamespace(seconds=0)
    host.monotonic, host.monotonic_ns = lambda: host.seconds, lambda: host.seconds * 10**9
    monkeypatch.setattr(store_clock, "time", host)
    clock = store_clock.StoreClock(None)

    def reading(answer, takes):
        def ask():
            host.seconds += takes
            return answer * 10**6

        host.seconds += 1
        return clock.now(ask) / 10**6

    assert [reading(1000, takes=0), reading(1001, takes=20), reading(500, takes=0)] == [1000, 1021, 500]
