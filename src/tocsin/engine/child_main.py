"""The option `process`, in the child: imports the program, then calls a handler for each attempt that it is sent."""

import contextvars
import importlib.util
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

from tocsin.config.import_overrides import import_overrides
from tocsin.engine import invoke
from tocsin.engine.attempt import AttemptEnvironment
from tocsin.engine.catalog import Entry
from tocsin.engine.child_attempt import ChildAttempt, Parent
from tocsin.engine.child_errors import copy_error
from tocsin.engine.child_logging import follow_parent
from tocsin.engine.child_protocol import Address, Done, Start, Work, find_member
from tocsin.engine.log_records import add_run_facts
from tocsin.engine.tracebacks import traceback_text
from tocsin.errors import TocsinError, summary
from tocsin.handlers.app import App, Wrap
from tocsin.handlers.handler import MAIN_IN_CHILD, Handler, every_handler
from tocsin.handlers.wraps import as_wrap
from tocsin.model.policy import load_policy
from tocsin.rules.outcomes import Outcome
from tocsin.store.database import Store
from tocsin.store.location import Location


def main(descriptor: int) -> None:
    threading.Thread(target=_die_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(descriptor, False)
    add_run_facts()
    parent = Parent(Connection(descriptor))
    start: Start = parent.receive()
    sys.argv[:] = start.argv
    if start.flushes_lines:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with ExitStack() as lifetime:
        program = Program(start, parent, lifetime)
        while (work := parent.receive()) is not None:
            done = program.run(work)
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
            if parent.is_forked:  # the handler forked, and the copy has returned too
                os._exit(0)
            parent.send(done)


class Program:
    """The user's program in this process. What is entered in `lifetime` is left after the last attempt."""

    def __init__(self, start: Start, parent: Parent, lifetime: ExitStack) -> None:
        self._start = start
        self._parent = parent
        self._lifetime = lifetime
        options = (lambda: pickle.loads(parent.ask("engine_options"))) if start.has_engine else None
        location = Location(start.store or "memory", options)
        self._store = Store(location, start.namespace, None, start.lease, create=False)
        self._tasks: dict[str, tuple[Handler, AttemptEnvironment]] = {}
        self._apps: set[App] = set()

    def run(self, work: Work) -> Done:
        try:
            task, env = self._tasks.get(work.run.task) or self._import(work)
        except BaseException as error:
            outcome = Outcome("errored", reason=summary(error), error=traceback_text(error))
            return Done(outcome, exception=copy_error(error), is_usable=False)
        entry, policy = Entry(task, work.policy, work.pipes), load_policy(work.policy, work.run.policy)
        attempt = ChildAttempt(work.run, entry, policy, env, self._parent)
        outcome = contextvars.copy_context().run(invoke.call, attempt)
        attempt.end()
        raised, outcome.exception = outcome.exception, None
        return Done(outcome, attempt.output, None if raised is None else copy_error(raised))

    def _import(self, work: Work) -> tuple[Handler, AttemptEnvironment]:
        start, is_first = self._start, not self._tasks
        # Dry, or a module that enqueues its own task would never run out of work.
        with import_overrides({}, dry=True):
            task = _find_task(work, start.entry if is_first else [])
            wraps = tuple(_find_wraps(work, task.app))
        if is_first:
            follow_parent(start.loggers, self._parent.send)
        if task.app is not None and task.app not in self._apps:
            task.app.override(**start.settings)
            task.app.setups.enter()
            self._lifetime.callback(task.app.setups.leave)
            self._apps.add(task.app)
        self._tasks[work.run.task] = task, AttemptEnvironment(task.app, self._store, start.sizes, wraps, start.lease)
        return self._tasks[work.run.task]


def _find_task(work: Work, entry: list[Address]) -> Handler:
    """Its module may register it, or only define its function."""
    for index, address in enumerate(entry):
        try:
            if factory := _load(address):
                _made_by_factories.append(factory())
        except (Exception, SystemExit):  # it may refuse to be imported twice, and the task may not need it
            return _find_task(work, entry[index + 1 :])
    function, name = _load(work.function), work.run.task
    found = [task for task in every_handler if task.name == name and function in (None, task.function)]
    if len(found) == 1:
        return found[0]
    if function is None:
        raise TocsinError(f"a child process finds no task {name!r} by importing {work.function.module}")
    return Handler(function, name, {})


_made_by_factories: list[object] = []  # nothing else holds these schedulers


def _find_wraps(work: Work, app: App | None) -> Iterator[Wrap]:
    known = () if app is None else app.wraps
    for index, wrap in enumerate(work.wraps):
        if isinstance(wrap, Address):
            yield as_wrap(_load(wrap))
        elif len(known) == len(work.wraps):
            yield known[index]
        else:
            raise TocsinError(f"a child process cannot find the wrap {wrap}: define it at the top level of a module")


def _load(address: Address) -> Any:
    name = MAIN_IN_CHILD if address.module == "__main__" else address.module
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as missing:
        spec = importlib.util.spec_from_file_location(name, address.file)
        if not name.startswith(missing.name or "?") or spec is None or spec.loader is None:
            raise
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return address.name and find_member(module, address.name)


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
