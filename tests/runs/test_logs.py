"""Progress, and each attempt's stored log."""

import asyncio
import logging
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr
from sqlalchemy import text

from tests.faults.proxy import Proxy
from tests.support import wait_for
from tocsin import BadInput, Continue, Fail, NotFound, Progress, Retry, Skip, StoreError, current
from tocsin._util.secrets import Secrets
from tocsin.actions import Shell
from tocsin.ops import logs
from tocsin.testing import context

log = logging.getLogger("shop.orders")
STARS = "*" * 10
on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def messages(log_text):
    return [line.partition("shop.orders: ")[2] or line for line in log_text.splitlines()]


def stored_bytes(engine, run):
    with engine.connect() as conn:
        query = text("SELECT content FROM tocsin_logs WHERE run_id = :id")
        return sum(len(content.encode()) for content in conn.scalars(query, {"id": run.id}))


def test_progress_and_the_log_show_while_the_run_goes_and_are_pruned_with_it(app, clock, engine):
    go_on = threading.Event()

    @app.task(logs=True, retention="1h")
    def export():
        for done in range(10_001):
            current().progress(done, 20_000, "rows")
        log.info("half way \0 \udcff é")
        go_on.wait(30)
        log.debug("too fine")
        log.warning("done")
        current().progress(Decimal("20000.5"))

    with app:
        run = export.enqueue()
        wait_for(lambda: app.get_run(run).progress == Progress(10_000, 20_000, "rows"))
        following = app.logs(run, follow=True)
        assert messages(next(following)) == ["half way \ufffd \\udcff é"]
        go_on.set()
        assert messages("".join(following)) == ["done"]
    assert [(one.state, one.progress, one.checkpoint) for one in app.runs()] == [
        ("succeeded", Progress(20_000.5), None)
    ]
    assert re.fullmatch(r"\S+Z INFO    shop.orders: half.*\n\S+Z WARNING shop.orders: done\n", app.logs(run))
    clock.advance("2h")
    app.tick()
    assert stored_bytes(engine, run) == 0
    with pytest.raises(NotFound):
        app.logs(run, follow=True)


def test_a_coroutine_has_a_log_of_its_own_beside_others(memory, caplog):
    @memory.task(logs=True)
    async def greet(name: str):
        log.info("hello %s", name)
        await current().progress.aio(1, note=name)
        await asyncio.to_thread(log.info, "bye %s", name)

    @memory.task
    async def quiet():
        log.warning("not kept")

    async def read(run):
        return [await memory.logs.aio(run), "".join([part async for part in await memory.logs.aio(run, follow=True)])]

    ada, bob, other = greet.enqueue("ada"), greet.enqueue("bob"), quiet.enqueue()
    memory.tick()
    assert [messages(one) for one in asyncio.run(read(ada))] == [["hello ada", "bye ada"]] * 2
    assert (messages(memory.logs(bob)), memory.get_run(bob).progress.note) == (["hello bob", "bye bob"], "bob")
    assert memory.logs(other) == ""
    assert caplog.messages == ["not kept"]  # the program's own handlers keep its level


def test_the_log_follows_the_levels_and_filters_that_the_program_chose(memory):
    chatty, muted = logging.getLogger("chosen.chatty"), logging.getLogger("chosen.muted")
    chatty.setLevel("DEBUG")
    chatty.propagate = False
    chatty.addFilter(lambda record: "card" not in record.msg)
    muted.setLevel("WARNING")

    @memory.task(logs=True)
    def talk():
        chatty.debug("kept")
        chatty.error("card 4242")
        muted.info("dropped")
        try:
            raise KeyError("sku")
        except KeyError:
            muted.exception("missing")

    run = talk.enqueue()
    memory.tick()
    assert re.fullmatch(
        r"(?s)\S+ DEBUG   chosen.chatty: kept\n\S+ ERROR[^\n]*missing\nTrace.*'sku'\n", memory.logs(run)
    )


@on_sqlite
def test_each_attempt_of_a_command_keeps_its_output_also_after_a_retry_by_hand(app):
    command = Shell('echo >> tries; echo "try $(grep -c "" tries)"; exit 1')
    run = app.task(command, name="backup", retry=Retry(2, delay=0)).enqueue()
    app.tick()
    app.retry(run)
    app.tick()
    assert [app.logs(run, attempt) for attempt in range(1, 6)] == ["try 1\n", "try 2\n", "try 3\n", "try 4\n", ""]
    assert app.logs(run).startswith("try 1\n\n[attempt 2]\ntry 2\n")


def test_only_the_last_hundred_attempts_keep_their_logs(memory):
    @memory.task(logs=True)
    def poll():
        log.info("call %d", number := (current().checkpoint or 0) + 1)
        return Continue(number) if number < 102 else None

    run = poll.enqueue()
    memory.tick()
    assert re.findall(r"call (\d+)", memory.logs(run)) == [str(number) for number in range(3, 103)]


def test_past_its_size_the_start_and_the_end_are_kept_and_the_gap_is_counted(app, engine):
    lines = [f"{number} {'é€' * (number % 9)}\n" for number in range(3000)]
    Path("first").write_text("".join(lines[:1500]))
    Path("second").write_text("".join(lines[1500:]))
    command = Shell("cat first; while [ ! -e go ]; do sleep 0.02; done; cat second")
    with app:
        run = app.task(command, name="flood", logs="4KiB").enqueue()
        wait_for(lambda: app.logs(run).endswith(lines[1499]))
        Path("go").touch()
        app.wait(run, 30)
    start, left_out, end = re.split(r"\n\[… ([\d,]+) bytes left out …\]\n", app.logs(run))
    whole = "".join(lines)
    assert whole.startswith(start) and whole.endswith(end)
    assert len((start + end).encode()) + int(left_out.replace(",", "")) == len(whole.encode())
    assert 4000 < stored_bytes(engine, run) <= 4096


@on_sqlite
def test_a_log_of_many_pages_is_whole(app):
    with app:
        run = app.task(Shell("seq 1100000"), name="count", logs="8MiB").enqueue()
        app.wait(run, 60)
    assert app.logs(run).split() == [str(number) for number in range(1, 1_100_001)]


def test_an_attempt_that_has_lost_its_claim_stores_nothing(app, engine):
    @app.task(logs=True)
    def usurped():
        with engine.begin() as conn:
            conn.execute(text("UPDATE tocsin_queue SET token = token + 1 WHERE id = :id"), {"id": current().run_id})
        log.info("stale")
        current().progress(1)

    run = usurped.enqueue()
    with app._runtime.ticker() as ticker:
        ticker.tick()
        assert (app.logs(run), app.get_run(run).progress) == ("", None)


@on_sqlite
def test_the_log_of_a_success_that_was_announced_is_not_kept_in_memory(app):
    app.on("run.succeeded")(lambda event: None)
    run = app.task(lambda: log.info("done"), name="talk", logs=True).enqueue()
    with app._runtime.ticker() as ticker:
        ticker.tick()
        assert messages(app.logs(run)) == ["done"]
        assert not ticker._instance.recorder._reports.has_reports


@on_sqlite
def test_a_log_that_cannot_be_stored_fails_no_run(app, engine, caplog):
    run = app.task(Shell("echo hello"), name="greet").enqueue()
    with engine.begin() as conn:
        conn.execute(text("DROP TABLE tocsin_logs"))
    with app:
        assert (app.wait(run, 30).state, app.get_run(run).output) == ("succeeded", "hello\n")
    assert "log or progress could not be stored" in caplog.text


@pytest.mark.parametrize("database", ["postgres"])
def test_what_is_logged_while_the_store_is_away_arrives_once(store, make_app, caplog):
    cut, logged, go_on = threading.Event(), threading.Event(), threading.Event()
    with Proxy(store, 5432) as proxy:
        app = make_app(proxy.url)

        @app.task(logs=True)
        def patient():
            log.info("before")
            cut.wait(30)
            log.info("meanwhile")
            logged.set()
            go_on.wait(30)

        with app:
            run = patient.enqueue()
            wait_for(lambda: app.logs(run))
            with proxy.cut():
                cut.set()
                assert logged.wait(30)
                wait_for(lambda: "the report writer will keep trying" in caplog.text)
            go_on.set()
            reader = make_app(store)
            assert reader.wait(run, 30).state == "succeeded"
        assert messages(reader.logs(run)) == ["before", "meanwhile"]


@pytest.mark.parametrize("database", ["postgres"])
def test_a_run_that_ends_while_the_store_is_away_keeps_its_log_and_its_followers(store, make_app, caplog):
    cut = threading.Event()
    with Proxy(store, 5432) as proxy, ThreadPoolExecutor() as pool:
        app = make_app(proxy.url)
        talk = app.task(lambda: (log.info("before"), cut.wait(30), log.info("meanwhile")), name="talk", logs=True)

        async def follow():
            return [heard.append(piece) or piece async for piece in await app.logs.aio(run, follow=True)]

        with app:
            run, heard = talk.enqueue(), []
            followers = pool.submit(list, app.logs(run, follow=True)), pool.submit(asyncio.run, follow())
            wait_for(lambda: heard)
            with proxy.cut():
                cut.set()
                wait_for(lambda: "the recorder will keep trying" in caplog.text)
                wait_for(lambda: caplog.text.count("waiting for the store") == 2 or followers[0].done())
            assert [messages("".join(each.result(30))) for each in followers] == [["before", "meanwhile"]] * 2
    assert "could not be stored" not in caplog.text


def test_an_outage_that_ends_just_before_the_outcome_is_stored_loses_no_log(memory, monkeypatch):
    store, has_failed = logs.store, threading.Event()

    def away_until_the_recorder_has_tried(*given, **named):
        if has_failed.is_set():
            return store(*given, **named)
        if threading.current_thread().name == "tocsin-recorder":
            has_failed.set()
        raise StoreError("away")

    monkeypatch.setattr(logs, "store", away_until_the_recorder_has_tried)
    with memory:
        run = memory.wait(memory.task(lambda: log.info("last"), name="talk", logs=True).enqueue(), 30)
    assert messages(memory.logs(run)) == ["last"]


class Login(BaseModel):
    user: str
    password: SecretStr


def test_known_secrets_are_starred_in_a_handlers_log_and_progress(memory, monkeypatch):
    monkeypatch.setenv("TOCSIN_WEB_TOKEN", "operator-token")

    @memory.task(logs=True)
    def sign_in(login: Login):
        password = login.password.get_secret_value()
        log.info("%s %s %r operator-token amqp://guest:other@mq/", login.user, password, password)
        current().progress(1, note=f"tried {password}")

    @memory.task(logs=True, keep_args="never")
    def pay(card: str):
        log.info("charging %s", card)

    first, second = sign_in.enqueue({"user": "grace", "password": "back\\slash"}), pay.enqueue("4242-4242")
    memory.tick()
    assert messages(memory.logs(first)) == [f"grace {STARS} '{STARS}' {STARS} amqp://guest:{STARS}@mq/"]
    assert memory.get_run(first).progress.note == f"tried {STARS}"
    assert messages(memory.logs(second)) == [f"charging {STARS}"]


def refuse(login: Login):
    raise ValueError(f"{login.user} {login.password.get_secret_value()} amqp://guest:other@mq/")


@pytest.mark.parametrize("process", [False, True])
def test_known_secrets_are_starred_in_tracebacks_and_reasons(memory, process):
    run = memory.task(refuse, retry=1, process=process).enqueue({"user": "grace", "password": "hunter2"})
    memory.tick()
    run, shown = memory.get_run(run), f"ValueError: grace {STARS} amqp://guest:{STARS}@mq/"
    assert (run.errors[0].splitlines()[-1], run.reason, run.starts[0].reason) == (shown, shown, shown)


@pytest.mark.parametrize("signal", [Fail, Skip])
def test_an_erased_argument_does_not_stay_in_the_reason(memory, signal):
    @memory.task(keep_args="never")
    async def pay(card: str):
        raise signal(f"declined {card}")

    pay.enqueue("4242-4242")
    (run,) = memory.tick()
    assert run.reason == f"declined {STARS}" and "4242" not in "".join(run.errors)


def test_a_command_that_prints_its_environment_shows_no_secret(memory, monkeypatch, caplog):
    caplog.set_level("INFO", "tocsin")
    monkeypatch.setenv("TOCSIN_WEB_TOKEN", "operator-token")
    monkeypatch.setenv("DATABASE_URL", "postgresql://shop:url-password@db/shop")
    Path("secrets.env").write_text("PGPASSWORD=file-password\n")
    command = Shell("env | grep -E 'WEB_TOKEN|DATABASE_URL|PGPASSWORD'; printf operator", env_file="secrets.env")
    memory.task(command, name="env").enqueue()
    (run,) = memory.tick()
    for shown in (run.output, memory.logs(run), caplog.text):
        assert f"TOCSIN_WEB_TOKEN={STARS}" in shown and f"shop:{STARS}@db" in shown and f"PGPASSWORD={STARS}" in shown
        assert not re.search("-token|-password", shown)
    assert run.output.endswith("\noperator")


def test_a_secret_is_starred_wherever_the_reads_cut_it():
    secrets, chance = Secrets(["hunter2", "2 words\nmore", "abab"]), random.Random(1)
    parts = ["hunter2", "2 words\nmore", "abab", "hunt", "mysql://me:pass@host", "http://host:80/", "a:", "x"]
    for _ in range(500):
        whole = " ".join(chance.choices(parts, k=8))
        shown, held, rest = "", "", whole
        while rest:
            size = chance.randint(1, 9)
            part, held = secrets.star_so_far(held + rest[:size])
            shown, rest = shown + part, rest[size:]
        assert shown + secrets.star(held) == secrets.star(whole)


@pytest.mark.parametrize("value", ["3", None, -1, float("nan"), Decimal("nan"), 10**400])
def test_progress_that_is_no_amount_is_refused(value):
    with context() as run, pytest.raises(BadInput, match="bad done"):
        run.progress(value)


@pytest.mark.parametrize(
    "option", [{"logs": "lots"}, {"logs": 1}, {"logs": "1GiB"}, {"process": "warm"}, {"recycle_after": 0}]
)
def test_a_bad_option_is_refused(memory, option):
    with pytest.raises(BadInput, match=next(iter(option))):
        memory.task(messages, **option)


@pytest.mark.parametrize("attempt", [0, "1", True, 2**40])
def test_a_bad_attempt_is_refused(memory, attempt):
    with pytest.raises(BadInput, match="bad attempt"):
        memory.logs(memory.enqueue("anything"), attempt)


def test_a_run_that_reports_nothing_starts_no_writer(memory):
    with memory:
        memory.wait(memory.task(lambda: None, name="plain").enqueue(), 30)
        assert "tocsin-report writer" not in [thread.name for thread in threading.enumerate()]
        memory.wait(memory.task(lambda: current().progress(1), name="watched").enqueue(), 30)
        assert "tocsin-report writer" in [thread.name for thread in threading.enumerate()]
