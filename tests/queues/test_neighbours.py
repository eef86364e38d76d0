"""One workload does not harm another (G9), and finished work is stored at once (G8): by counts and order."""

import asyncio
import os
import re
import threading
import uuid
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sqlalchemy import Pool

from tests.faults.test_large_stores import listening, rows_read
from tests.services import engine_for
from tests.support import lines, wait_for
from tocsin import Once, Retry, TocsinError
from tocsin.engine.claimer import Claimer

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])

CRASHING = """
import os, sys, threading, time
import threading
from tocsin.engine.claimer import Claimer
from tocsin import Scheduler

app, ended = Scheduler(slots=int(sys.argv[1]), lease="1s"), threading.Event()

def note(name):
    with open("done", "a") as file:
        print(name, file=file)

@app.task
def counted(n: int):
    note(n)
    if n == 150 and not os.path.exists("crashed"):
        open("crashed", "w")
        os._exit(9)

@app.task
def healthy():
    while "poison" in {run.task for run in app.runs(state="running")}:
        time.sleep(0.05)

@app.task
def poison():
    os._exit(9)

app.serve()
"""


def serve(tenant: str = ""): ...


def order_of_starts(app, count):
    """The first runs that a live instance starts."""
    started = []
    app.on("run.started")(lambda event: started.append(event.run))
    with app:
        wait_for(lambda: len(started) >= count, 90)
    return started[:count]


def test_a_crash_repeats_no_more_than_four_runs_a_slot(store, make_app, processes):
    Path("crashing.py").write_text(CRASHING)
    app, due = make_app(), Once(datetime.now(UTC))
    jobs = [{"name": f"job-{n:03}", "task": "counted", "args": {"n": n}, "schedule": due} for n in range(200)]
    app.add_jobs(jobs)
    assert processes.python("crashing.py", 4).wait(90) == 9
    handled = len(lines(Path("done")))
    assert handled > 100
    assert handled - len(app.runs(state="succeeded", limit=200)) <= 4 * 4


@pytest.mark.parametrize("database", ["postgres"])
def test_a_run_that_kills_its_process_fails_alone(store, make_app, processes):
    Path("crashing.py").write_text(CRASHING)
    app = make_app()
    runs = [*app.enqueue_many("healthy", [None] * 4), app.enqueue("poison"), *app.enqueue_many("healthy", [None] * 4)]

    def have_ended():
        if not processes.started or processes.started[-1].poll() is not None:
            processes.python("crashing.py", 10)
        return all(run.finished_at for run in app.runs())

    wait_for(have_ended, 110)
    ends = Counter((run.task, run.state, run.reason) for run in map(app.get_run, runs))
    assert ends == {("healthy", "succeeded", None): 8, ("poison", "failed", "crashed"): 1}


def test_an_urgent_job_keeps_its_beat_while_a_burst_is_under_way(store, make_app, clock):
    app, done, enough = make_app(clock=clock, slots=4), [], threading.Event()
    app.task(lambda: done.append("bulk") or enough.wait(0.02), name="bulk", queue="bulk")

    @app.job("* * * * * *", priority=100)
    def beat():
        done.append("beat")
        enough.set() if done.count("beat") == 3 else clock.advance("1s")

    app.add_jobs({"name": f"job-{n}", "task": "bulk", "schedule": "1 0 0 * * *"} for n in range(1500))
    with app:
        clock.advance("1s")
        assert enough.wait(60)
    assert done.index("beat") < 4 and "bulk" in done
    assert [place for place, name in enumerate(done) if name == "beat"][2] < 1500
    assert app.stats("beat").skips == 0


@pytest.mark.parametrize("database", ["postgres"])
def test_an_urgent_job_keeps_its_beat_while_a_burst_waits_to_be_counted(app, clock, engine):
    app.task(serve)
    app.job("* * * * * *", name="beat", priority=100)(serve)
    app.add_jobs({"name": f"job-{n}", "task": "serve", "schedule": Once("2027-01-04T00:00:01")} for n in range(450))
    with app, engine.begin() as conn:
        # Until these locks go, the burst's jobs cannot count their successes, as if there were very many.
        ours = f"namespace = '{os.environ['TOCSIN_NAMESPACE']}' AND task = 'serve'"
        conn.exec_driver_sql(f"SELECT 1 FROM tocsin_jobs WHERE {ours} FOR UPDATE")
        for second in range(1, 9):
            clock.advance("1s")
            wait_for(lambda: not app.runs(task="serve", state="pending", limit=1))
            wait_for(lambda: len(app.runs("beat", state="succeeded")) == second, 10)  # noqa: B023
    assert app.stats("beat").skips == 0


@pytest.mark.parametrize("database", ["mysql"])
def test_a_backlog_of_many_tasks_is_claimed_for_about_the_reads_of_one(database, store, make_app, clock):
    def reads(tasks):
        app = make_app(clock=clock, slots=1, namespace=uuid.uuid4().hex)
        for task in [app.task(serve, name=f"task-{n}") for n in range(40)][:tasks]:
            app.enqueue_many(task, [None] * (40 // tasks))
        app._backend.close()

        def work_off():
            assert len(app.tick()) == 40
            app._backend.close()

        return rows_read(database, store, work_off)

    assert 0 < reads(40) < 1.5 * reads(1)


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.parametrize("in_the_way", [0, 100])
def test_a_claim_among_many_tasks_locks_only_the_runs_that_it_takes(store, make_app, clock, engine, in_the_way):
    app, counts = make_app(clock=clock, slots=1), []
    # Each lock is a write to the server's log, and leaves its mark in `xmax`.
    ours = f"namespace = '{os.environ['TOCSIN_NAMESPACE']}' AND state = 'ready'"

    def count_locked():
        with engine.connect() as conn:
            counts.append(
                conn.exec_driver_sql(f"SELECT count(*) FROM tocsin_queue WHERE {ours} AND xmax <> 0").scalar()
            )

    app.enqueue_many("elsewhere", [None] * in_the_way)
    for n in range(10):
        app.task(count_locked, name=f"task-{n}").enqueue()
    app.tick()
    assert counts == [0] * 10


def test_a_throttled_flood_does_not_delay_another_tenant_or_task(store, make_app):
    app = make_app(slots=10)
    limited = app.task(serve, concurrency=1, limit_by="tenant")
    app.enqueue_many(limited, [{"tenant": "big"}] * 5000)
    others = {limited.enqueue("small").id, app.task(serve, name="plain").enqueue().id}
    assert others <= {run.id for run in order_of_starts(app, 12)}


def test_priority_holds_among_throttled_runs_and_equal_tenants_take_turns(store, make_app, clock):
    app = make_app(clock=clock, slots=5)
    limited = app.task(serve, concurrency=1, limit_by="tenant")
    app.enqueue_many(limited, [{"tenant": f"t{n}"} for n in range(20) for _ in range(15)])
    app.enqueue_many(limited, [{"tenant": "urgent"}] * 2, priority=100)
    tenants = [run.args["tenant"] for run in app.tick()]
    assert tenants[:15].count("urgent") == 2
    assert len(set(tenants[:60])) == 21


def test_a_backlog_of_other_tasks_hides_nothing(app):
    for n in range(30):
        app.enqueue_many(f"elsewhere-{n}", [None] * 10)
    mine = app.task(serve).enqueue()
    assert [run.id for run in app.tick()] == [mine.id]


@on_sqlite
def test_a_limit_on_one_task_adds_no_statement_to_the_runs_of_another(store, make_app, clock):
    def statements(namespace, **limits):
        app, seen = make_app(clock=clock, namespace=namespace), []
        app.task(serve, name="unrelated", **limits)
        task = app.task(serve)
        # Claims go past SQLAlchemy, so only the driver sees them all.
        with listening(Pool, "connect", lambda raw, _: raw.set_trace_callback(seen.append)):
            app.tick()  # a change of limits has its one cost here
            app.enqueue_many(task, [None] * 5)
            seen.clear()
            assert len(app.tick()) == 5
        writes = (re.match(r"\s*(UPDATE|INSERT INTO) tocsin_(queue|buckets) \D{,40}", each) for each in seen)
        return {write[0] for write in writes if write}

    with_the_limit, after_its_removal = statements("one", concurrency=1), statements("one")
    assert with_the_limit == after_its_removal == statements("other") != set()


@on_sqlite
def test_a_stopped_loop_costs_no_attempt_and_is_a_problem(store, make_app):
    app = make_app()

    @app.task
    async def coroutine(): ...

    asyncio.run(app.start.aio())
    run = coroutine.enqueue()
    assert app.wait(app.task(serve).enqueue(), 30).state == "succeeded"
    assert "loop_stopped" in {problem.code for problem in app.health().problems}
    app.stop()
    assert [(each.id, each.state, each.attempt) for each in app.tick()] == [(run.id, "succeeded", 1)]


def test_the_first_poll_sees_a_run_that_came_due_behind_a_crowd(app, clock):
    app.task(serve, name="bulk", queue="bulk")
    app.enqueue_many("bulk", [None] * 10_001, delay="1m")
    app.task(serve).options(delay="61s").enqueue()
    clock.advance("2m")
    with app._runtime.ticker() as ticker:
        assert {source.queue for source in ticker._instance.claimer.peek().sources} == {"bulk", "default"}


def test_a_huge_error_is_cut_and_holds_up_no_other_outcome(app):
    @app.task(retry=1)
    def verbose():
        raise TocsinError("é" * 3_000_000)

    verbose.enqueue()
    app.enqueue_many(app.task(serve), [None] * 20)
    failed, *rest = app.tick()
    assert (failed.state, {run.state for run in rest}) == ("failed", {"succeeded"})
    assert len(failed.reason) + len(failed.errors[0]) < 100_000


@pytest.mark.parametrize("database", ["postgres"])
def test_an_outcome_that_the_store_refuses_fails_alone(empty_database, make_app, clock):
    app = make_app(empty_database, clock=clock)
    echo = app.task(lambda text: text, name="echo")
    app.enqueue_many(echo, [{"text": text} for text in ("a", "refused", "b")])
    with engine_for(empty_database).begin() as conn:
        conn.exec_driver_sql("""ALTER TABLE tocsin_history ADD CHECK (result <> '"refused"')""")
    runs = app.tick()
    assert [run.state for run in runs] == ["succeeded", "failed", "succeeded"]
    assert "could not be stored" in runs[1].reason


@on_sqlite
def test_many_awaited_calls_share_a_few_threads(app):
    async def flood():
        calls = asyncio.gather(*(app.enqueue.aio("noop") for _ in range(300)))
        await asyncio.sleep(0)
        threads = threading.active_count()
        return len(await calls), max(threads, threading.active_count())

    before = threading.active_count()
    runs, threads = asyncio.run(flood())
    assert runs == 300 and threads - before <= 50


def test_the_retried_runs_of_a_removed_job_still_do_not_overlap(store, make_app):
    app, lock, clashes = make_app(), threading.Lock(), []

    @app.task
    def alone():
        clashes.extend([0] * lock.locked())
        with lock:
            app.runs(limit=1)  # lets other threads run

    app.add_job("export", alone, "@daily")
    runs = app.backfill("export", "2026-01-01", "2026-01-04")
    app.remove_job("export")
    for run in runs:
        app.retry(run)
    with app:
        assert [app.wait(run, 60).state for run in runs] == ["succeeded"] * len(runs)
    assert len(runs) >= 3 and not clashes


@on_sqlite
def test_a_cancel_is_no_failure_to_exit_on(store, make_app):
    app, began = make_app(), threading.Event()

    @app.task(exit_on_failure=True, retry=Retry(1))
    async def hang():
        began.set()
        await asyncio.sleep(600)

    with app:
        run = hang.enqueue()
        assert began.wait(30)
        app.cancel(run)
        assert app.wait(run, 30).state == "cancelled"
        assert app.wait(app.task(serve).enqueue(), 30).state == "succeeded"


@on_sqlite
@pytest.mark.parametrize("allowed", [0, 2, 5, 8])
def test_a_start_that_the_system_cuts_short_leaves_nothing_and_can_be_repeated(store, make_app, monkeypatch, allowed):
    app, start, started = make_app(), threading.Thread.start, []
    run = app.task(serve).enqueue()

    def refusing(thread):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", refusing)
        app.start()
    assert not app.health().instances
    with app:
        assert app.wait(run, 30).state == "succeeded"


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize(
    ("options", "priority"), [({"queue": "narrow"}, -1), ({"concurrency": 1}, -1), ({"queue": "wide"}, 0)]
)
def test_quick_runs_leave_the_slots_that_they_do_not_use_to_others(store, make_app, monkeypatch, options, priority):
    """Even if they have all ended by each next claim, as on a slow store."""
    app, starts, done = make_app(host="here", grace=0, slots=10, queues={"narrow": 2, "*": None}), [], threading.Event()
    holds = app.task(lambda: starts.append("holds") or done.wait(30), name="holds")
    quick = app.task(lambda: starts.append("quick"), name="quick", **options)
    other = app.task(lambda: starts.append("other") or done.set(), name="other")
    peek = Claimer.peek

    def peek_late(claimer):
        wait_for(lambda: not app.runs(task="quick", state="running"))
        return peek(claimer)

    monkeypatch.setattr("tocsin.engine.poll_timer.BUSY_POLL_SECONDS", 0)
    monkeypatch.setattr(Claimer, "peek", peek_late)
    with app:
        holds.enqueue()
        wait_for(lambda: starts)
        app.pause(host="here")
        app.enqueue_many(quick, [None] * 60)
        other.options(priority=priority).enqueue()
        app.resume(host="here")
        assert done.wait(30)
    assert starts.index("other") < 20


def test_an_earlier_claim_does_not_cost_a_queue_its_priority(make_app, clock, monkeypatch):
    monkeypatch.setattr("tocsin.engine.poll_timer.BUSY_POLL_SECONDS", 0)  # as after a slow claim
    app, starts, free = make_app("memory", clock=clock, slots=4, grace=0), [], threading.Event()
    urgent = app.task(lambda: starts.append("urgent") or free.wait(30), name="urgent", queue="urgent", priority=5)
    slack = app.task(lambda: starts.append("slack") or free.wait(30), name="slack")
    free.set()
    first = urgent.enqueue()
    with app:
        app.wait(first, 30)
        free.clear()
        for task in slack, urgent:
            app.enqueue_many(task, [None] * 4, delay="1m")
        clock.advance("1m")
        wait_for(lambda: len(starts) == 5)
        assert starts == ["urgent"] * 5
        free.set()
