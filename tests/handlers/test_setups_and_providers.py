"""`@app.setup`, `Depends` and async wraps."""
# ruff: noqa: B008

import asyncio
import contextvars
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Annotated

import fastapi
import pytest
from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from starlette.testclient import TestClient
from typing_extensions import TypeAliasType

from tests.support import wait_for
from tocsin import BadArguments, BadInput, Conflict, Depends, Fail, Retry, current
from tocsin.handlers import scope
from tocsin.testing import override

tenant = contextvars.ContextVar("tenant")


@pytest.fixture
def memory(make_app, clock):
    return make_app("memory", clock=clock, grace="2s")


@pytest.fixture(params=["thread", "coroutine"])
def register(request, memory):
    """Registers `body(value)` as a handler of either kind, whose value a provider supplies."""

    def register(provider, body=lambda value: value, **options):
        def in_thread(value=Depends(provider)):
            return body(value)

        async def on_loop(value=Depends(provider)):
            return body(value)

        return memory.task(in_thread if request.param == "thread" else on_loop, **{"retry": 1} | options)

    return register


def generator_of(kind, trail):
    @contextmanager
    def traced():
        token = tenant.set("acme")
        trail.append("enter")
        try:
            yield "it"
        except Exception as error:
            trail.append(repr(error))  # and it is swallowed
        finally:
            tenant.reset(token)
            trail.append("leave")

    def plain():
        with traced() as value:
            yield value

    async def awaiting():
        async with asyncio.TaskGroup():  # which must be left in the task that entered it
            with traced() as value:
                yield value

    return {"sync": plain, "async": awaiting, "manager": traced, "async manager": asynccontextmanager(awaiting)}[kind]


GENERATORS = pytest.mark.parametrize("kind", ["sync", "async", "manager", "async manager"])


@GENERATORS
def test_a_provider_is_open_for_each_attempt_and_sees_its_error_but_cannot_hide_it(memory, register, kind):
    trail = []

    def body(value):
        trail.append([value, tenant.get()])
        if current().attempt == 1:
            raise OSError("down")

    register(generator_of(kind, trail), body, retry=Retry(2, delay=0)).enqueue()
    (run,) = memory.tick()
    assert trail == ["enter", ["it", "acme"], "OSError('down')", "leave", "enter", ["it", "acme"], "leave"]
    assert (run.state, run.attempt, run.args) == ("succeeded", 2, {})


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_error_in_a_provider_costs_an_attempt(memory, register, when, is_async):
    def plain():
        if when == "after":
            yield
        raise OSError("no commit")

    async def awaiting():
        for value in plain():
            yield value

    register(awaiting if is_async else plain, retry=Retry(2, delay=0)).enqueue()
    (run,) = memory.tick()
    assert (run.state, run.attempt, run.reason) == ("failed", 2, "OSError: no commit")


def test_a_provider_that_gets_no_thread_costs_no_attempt(memory, monkeypatch):
    @memory.task(retry=1)
    async def work(value=Depends(lambda: 1)):
        return value

    start = threading.Thread.start

    def refuse(thread):
        if thread.name == "tocsin-provider":
            raise RuntimeError("can't start new thread")
        start(thread)

    scope._threads.cache_clear()
    work.enqueue()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert [(run.state, run.attempt, run.errors) for run in memory.tick()] == [("pending", 0, [])]
    assert [(run.result, run.attempt) for run in memory.tick()] == [(1, 1)]


def test_a_sync_provider_does_not_block_the_loop_and_is_left_after_a_cancel(memory):
    entered, release, trail = threading.Event(), threading.Event(), []

    def slow():
        entered.set()
        assert release.wait(30)
        try:
            yield
        finally:
            trail.append("left")

    @memory.task
    async def blocked(_=Depends(slow)):
        trail.append("ran")

    @memory.task
    async def other(): ...

    with memory:
        run = blocked.enqueue()
        assert entered.wait(30)
        assert memory.wait(other.enqueue(), 30).state == "succeeded"
        memory.cancel(run)
        wait_for(lambda: any(attempt.noticed for attempt in memory._runtime.lifecycle.instance.runner.active.copy()))
        release.set()
        assert (memory.wait(run, 30).state, trail) == ("cancelled", ["left"])


def test_providers_written_for_fastapi(memory):
    calls = []

    def settings(region: str = "eu"):
        calls.append(region)
        return {"region": region}

    class Repository:
        def __init__(self, settings: Annotated[dict, fastapi.Depends(settings)]):
            self.region = settings["region"]

    @dataclass
    class Greeter:
        word: str

        async def __call__(self, repository: Annotated[Repository, fastapi.Depends()], run=Depends(current)):
            return f"{self.word} {repository.region} {run.task}"

    @memory.task
    def greet(
        text: Annotated[str, Depends(Greeter("hi"))],
        name: str,
        /,
        same: Annotated[dict, Depends(settings)],
        fresh: Annotated[dict, Depends(settings, use_cache=False)],
    ):
        return [text, name, same is fresh]

    greet.enqueue("Ada")
    (run,) = memory.tick()
    assert (run.result, run.args, len(calls)) == (["hi eu greet", "Ada", False], {"name": "Ada"}, 2)
    assert list(memory.tasks()[0].schema["properties"]) == ["name"]
    with pytest.raises(BadArguments, match="'same' is not expected"):
        memory.enqueue(greet, {"name": "Ada", "same": {}})


def by_request(request: fastapi.Request): ...
def by_header(tenant: str = fastapi.Header("public")): ...
def by_cookie(session: Annotated[str | None, fastapi.Cookie()] = None): ...
def by_path(order_id: int): ...
def by_token(token: Annotated[str, fastapi.Security(fastapi.security.OAuth2PasswordBearer("/token"))]): ...


@pytest.mark.parametrize("provider", [by_request, by_header, by_cookie, by_path, by_token])
def test_a_provider_that_needs_a_request_is_refused_at_registration(register, provider):
    with pytest.raises(BadInput, match="from a request"):
        register(provider)


def test_fastapis_own_marker_on_a_handler_gets_a_warning(memory, caplog):
    @memory.task
    def report(region: Annotated[str, fastapi.Depends(lambda: "eu")]):
        return region

    report.enqueue("us")
    assert memory.tick()[0].result == "us"
    assert caplog.text.count("use tocsin.Depends") == 1


def test_an_override_replaces_a_provider_or_a_setup_until_its_block_ends(memory, register):
    entered = []

    @memory.setup
    def client():
        entered.append("real")
        yield "real"

    def mailer(client=Depends(client)):
        return f"mail by {client}"

    async def fake_client():
        yield "fake"

    def result():
        task.enqueue()
        return memory.tick()[0].result

    task = register(mailer)
    with override(memory, client, fake_client):
        assert result() == "mail by fake"
        with override(memory, mailer, "nothing"), override(memory, client, None):
            assert result() == "nothing"
        assert (result(), entered) == ("mail by fake", [])
    assert result() == "mail by real"


@GENERATORS
@pytest.mark.parametrize("way", ["tick", "with", "lifespan"])
def test_a_setup_is_entered_once_around_all_handlers(memory, register, way, kind):
    trail = []
    task = register(memory.setup(generator_of(kind, trail)), trail.append)
    runs = [task.enqueue(), task.enqueue()]
    if way == "tick":
        memory.tick()
    else:
        with memory if way == "with" else TestClient(fastapi.FastAPI(lifespan=memory.lifespan)):
            assert [memory.wait(run, 30).state for run in runs] == ["succeeded"] * 2
    assert trail == ["enter", "it", "it", "leave"]


def test_an_async_setup_runs_on_the_hosts_loop_even_if_stopped_from_it(memory):
    left = []

    @memory.setup
    async def loop():
        yield asyncio.get_running_loop()
        left.append(True)

    @memory.task
    async def same(its=Depends(loop)):
        return its is asyncio.get_running_loop() is host[0]

    async def main():
        host.append(asyncio.get_running_loop())
        await memory.start.aio()
        assert (await memory.wait.aio(await same.enqueue.aio(), 30)).result
        memory.stop()
        await asyncio.to_thread(wait_for, lambda: left)

    host = []
    asyncio.run(main())


def test_a_failed_setup_undoes_the_others_and_starts_nothing(memory, caplog):
    trail, broken = [], [True]

    @memory.setup
    def first():
        yield
        trail.append("first left")

    @memory.setup
    async def second():
        if broken.pop():
            raise OSError("no route")
        yield
        raise OSError("already closed")

    run = memory.task(lambda: None, name="work").enqueue()
    with pytest.raises(OSError, match="no route"):
        memory.start()
    assert (trail, memory.get_run(run).attempt, memory.health().instances) == (["first left"], 0, [])
    broken.append(False)
    with memory:
        assert memory.wait(run, 30).state == "succeeded"
        with pytest.raises(Conflict, match="before the scheduler starts"):
            memory.setup(first)
    assert trail == ["first left"] * 2
    assert "already closed" in caplog.text


def test_a_setup_outlives_a_thread_that_will_not_stop(make_app):
    app, trail, release = make_app("memory", grace=0), [], threading.Event()
    app.setup(generator_of("sync", trail))
    app.task(lambda: trail.append("began") or release.wait(30), name="stubborn").enqueue()
    with app:
        wait_for(lambda: "began" in trail)
    assert trail == ["enter", "began"]
    release.set()
    wait_for(lambda: trail == ["enter", "began", "leave"])


def test_an_instance_that_runs_no_handlers_enters_no_setup(make_app, clock):
    app, trail = make_app("memory", clock=clock, work=False), []
    app.setup(generator_of("sync", trail))
    app.tick()
    assert trail == []


def test_what_is_no_setup_or_provider_is_refused(memory):
    with pytest.raises(BadInput, match="generator function"):
        memory.setup(lambda: None)
    with pytest.raises(BadInput, match="do not call it"):
        Depends(generator_of("sync", [])())


def test_an_async_wrap_is_around_coroutines_only_and_nests_with_the_others(memory):
    trail = []

    @memory.wrap
    async def outer(run):
        trail.append(f"async {run.task}")
        try:
            yield
        finally:
            trail.append("async left")

    memory.wrap(generator_of("sync", trail))

    @memory.task
    async def on_loop(_=Depends(lambda: trail.append("provider"))): ...

    on_loop.enqueue()
    memory.tick()
    memory.task(lambda: None, name="in_thread").enqueue()
    memory.tick()
    assert trail == ["async on_loop", "enter", "provider", "leave", "async left", "enter", "leave"]


@pytest.mark.parametrize("database", ["postgres"])
def test_an_async_session_commits_or_rolls_back_and_its_pool_outlives_each_tick(memory, empty_database):
    engine = create_async_engine(make_url(empty_database).set(drivername="postgresql+asyncpg"))

    async def get_session():
        async with async_sessionmaker(engine).begin() as session:
            yield session

    @memory.task
    async def execute(sql: str, session: Annotated[AsyncSession, Depends(get_session)], fail: bool = False):
        result = await session.execute(text(sql))
        if fail:
            raise Fail("changed its mind")
        return list(result.scalars()) if result.returns_rows else None

    def tick(task, *args):
        task.enqueue(*args)
        return memory.tick()[0]

    tick(execute, "CREATE TABLE notes (id integer)")
    tick(execute, "INSERT INTO notes VALUES (1)")
    assert tick(execute, "INSERT INTO notes VALUES (2)", True).reason == "changed its mind"
    assert tick(execute, "SELECT id FROM notes").result == [1]
    assert tick(memory.task(lambda: engine.dispose(), name="dispose")).errors == []


def get_mailer(): ...
def send_mail(mailer=Depends(get_mailer)): ...


def test_a_child_process_never_falls_back_from_a_fake_to_the_real_provider(memory):
    memory.task(send_mail, process=True).enqueue()
    with override(memory, get_mailer, None):
        (run,) = memory.tick()
    assert (run.state, "override of get_mailer" in run.reason) == ("failed", True)


def test_a_provider_may_be_named_in_a_type_alias(memory):
    region = TypeAliasType("region", Annotated[str, Depends(lambda: "eu")])

    @memory.task
    def where(value: region):
        return value

    where.enqueue()
    assert memory.tick()[0].result == "eu"


def test_a_run_whose_loop_stops_under_it_is_not_repeated_against_its_wish(make_app):
    app, loop, calls = make_app("memory"), asyncio.new_event_loop(), []

    async def stop_the_loop():
        calls.append(1)
        loop.stop()
        await asyncio.sleep(0)

    task = app.task(lambda: stop_the_loop(), name="once", recover=False)
    loop.run_until_complete(app.start.aio())
    run = task.enqueue()
    loop.run_forever()
    assert (app.wait(run, 30).state, calls) == ("failed", [1])
    loop.run_until_complete(app.stop.aio())
    loop.close()
