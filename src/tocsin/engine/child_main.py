"""`process=True`, in the child: imports the task's module, calls the handler and sends the outcome back."""

import asyncio
import importlib.util
import os
import signal
import sys
import threading
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from tocsin.config.import_overrides import import_overrides
from tocsin.engine import invoke
from tocsin.engine.attempt import Attempt, AttemptEnvironment
from tocsin.engine.catalog import Entry
from tocsin.engine.child_process import Address, ChildRequest, OptionsRequest, find_member
from tocsin.errors import ClaimLost, TocsinError, summary
from tocsin.handlers.app import App, Wrap
from tocsin.handlers.handler import Handler, every_handler
from tocsin.handlers.wraps import as_wrap
from tocsin.model.policy import load_policy
from tocsin.rules.outcomes import Outcome
from tocsin.store.database import Store
from tocsin.store.location import Location

_one_at_a_time = threading.Lock()


def main(descriptor: int) -> None:
    threading.Thread(target=_die_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)
    request: ChildRequest = pipe.recv()
    sys.argv[:] = request.argv
    try:
        # Dry, or a module that enqueues its own task would never run out of work.
        with import_overrides({}, dry=True):
            attempt = _rebuild(request, pipe)
        if attempt.app is not None:
            attempt.app.override(**request.settings)
    except BaseException as error:
        outcome, output = Outcome("errored", reason=summary(error), error=invoke.traceback_text(error)), None
    else:
        outcome = asyncio.run(invoke.call_async(attempt)) if attempt.entry.handler.is_async else invoke.call(attempt)
        output = attempt.output
    sys.stdout.flush()
    sys.stderr.flush()
    pipe.send(outcome)
    pipe.send(output)


def _rebuild(request: ChildRequest, pipe: Connection) -> Attempt:
    task = _find_task(request)
    options = partial(_ask, pipe, OptionsRequest()) if request.has_engine else None
    store = Store(Location(request.store or "memory", options), request.namespace, None, request.lease, create=False)
    env = AttemptEnvironment(task.app, store, request.sizes, tuple(_find_wraps(request, task.app)), request.lease)
    entry = Entry(task, request.policy, request.pipes)
    attempt = _ChildAttempt(request.run, entry, load_policy(request.policy, request.run.policy), env)
    attempt.pipe, attempt.in_memory = pipe, request.store is None
    return attempt


def _ask(pipe: Connection, request: object) -> Any:
    with _one_at_a_time:
        pipe.send(request)
        reply = pipe.recv()
    if isinstance(reply, TocsinError):
        raise reply
    return reply


class _ChildAttempt(Attempt):
    pipe: Connection
    in_memory: bool

    def store_checkpoint(self, text: str | None) -> None:
        try:
            _ask(self.pipe, text)
        except ClaimLost:
            self.has_lost_claim = True
            raise

    def transaction(self) -> Any:
        if self.in_memory:
            raise TocsinError("a child process cannot open a transaction in the memory store")
        return super().transaction()


def _find_task(request: ChildRequest) -> Handler:
    """Its module may register it, or only define its function."""
    function, name = _load(request.function), request.run.task
    found = [task for task in every_handler if task.name == name and function in (None, task.function)]
    if len(found) == 1:
        return found[0]
    if function is None:
        raise TocsinError(f"a child process finds no task {name!r} by importing {request.function.module}")
    return Handler(function, name, {})


def _find_wraps(request: ChildRequest, app: App | None) -> Iterator[Wrap]:
    known = () if app is None else app.wraps
    for index, wrap in enumerate(request.wraps):
        if isinstance(wrap, Address):
            yield as_wrap(_load(wrap))
        elif len(known) == len(request.wraps):
            yield known[index]
        else:
            raise TocsinError(f"a child process cannot find the wrap {wrap}: define it at the top level of a module")


def _load(address: Address) -> Any:
    name = "__tocsin_main__" if address.module == "__main__" else address.module
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as missing:
        spec = importlib.util.spec_from_file_location(name, address.file)
        if not name.startswith(missing.name or "?") or spec is None or spec.loader is None:
            raise
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return address.name and find_member(module, address.name)


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
