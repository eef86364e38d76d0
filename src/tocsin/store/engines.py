"""Connects the way that a user's `Engine` does: with its `connect_args`, its `creator` and its hooks."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Engine, event
from sqlalchemy.util import greenlet_spawn

from tocsin.errors import BadInput
from tocsin.store.dialects.base import Dialect
from tocsin.store.dialects.server import Options, Server

T = TypeVar("T")
# Set while we connect through an engine. It sees the driver's arguments after the user's hooks, and returns defaults.
_observer: contextvars.ContextVar[Callable[[Options], Options]] = contextvars.ContextVar("tocsin_observer")


def borrow(engine: Engine, dialect: Dialect, timeout: int) -> Any:
    """From an engine with our own driver: a new connection, to be kept in our pool."""
    if not isinstance(dialect, Server):
        return _take(engine, lambda _: {})

    def connect() -> Any:
        raw = _take(engine, partial(dialect.defaults, timeout=timeout))
        dialect.adopt(raw)
        return raw

    return _within(3 * timeout, connect)


def options_of(engine: Engine, dialect: Server, timeout: int) -> Options:
    """From an engine with any driver: the options with which ours reaches the same place, as securely."""
    arguments: Options = {}

    def observe(seen: Options) -> Options:
        arguments.update(seen)
        return {}

    def read() -> Options:
        with closing(_take(engine, observe)) as raw:
            found = dialect.describe(raw, engine.dialect.get_driver_connection(raw), arguments)
        if found is None:
            raise BadInput(
                f"bad store: its engine connects through code of its own, whose TLS settings Tocsin cannot read from "
                f"{engine.driver}. Give a URL with those settings, or an engine for {dialect.driver}"
            )
        by_url = {} if arguments else engine.dialect.create_connect_args(engine.url)[1]
        return dialect.read_options({**by_url, **found}, strict=False)

    return _within(3 * timeout, (lambda: asyncio.run(greenlet_spawn(read))) if engine.dialect.is_async else read)


def _take(engine: Engine, observer: Callable[[Options], Options]) -> Any:
    """Through a copy of its pool, since the pool itself may be exhausted or hold connections to a former primary."""
    if not event.contains(engine, "do_connect", _observe):
        event.listen(engine, "do_connect", _observe)
    token = _observer.set(observer)
    try:
        pooled: Any = engine.pool.recreate().connect()
    finally:
        _observer.reset(token)
    raw = pooled.dbapi_connection
    pooled.detach()
    pooled.dbapi_connection = None  # or collecting the wrapper would roll back and close what is now ours
    raw.rollback()
    return raw


def _observe(dialect: Any, _record: object, positional: list[Any], arguments: Options) -> Any:
    if (observer := _observer.get(None)) is None:
        return None
    defaults = observer({"dsn": positional[0], **arguments} if any(positional) else arguments)
    return dialect.connect(*positional, **defaults | arguments) if defaults and not any(positional) else None


def _within(seconds: float, connect: Callable[[], T]) -> T:
    """On a thread of its own, since the user's way of connecting may have no timeout."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(connect())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=[run], name="tocsin-connect", daemon=True).start()
    except RuntimeError:  # the interpreter is exiting
        run()
    if not wait([outcome], seconds).done:
        raise TimeoutError(f"its engine made no connection in {seconds:g} s")
    return outcome.result()
