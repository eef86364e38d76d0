"""`process=True`, in the parent: starts `child_main`, stores its checkpoints and waits for its outcome."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from tocsin._util.sizes import Sizes
from tocsin.engine import invoke
from tocsin.engine.attempt import Attempt
from tocsin.errors import BadInput, StoreError, TocsinError, short_repr, summary
from tocsin.handlers.handler import importable
from tocsin.handlers.signals import Fail
from tocsin.handlers.tasks import Task, handler_of
from tocsin.model.definitions import Pipe as TaskPipe
from tocsin.model.rows import RunRow
from tocsin.rules.outcomes import Outcome
from tocsin.store.urls import as_text

WATCH_SECONDS = 0.05
# With the parent's path from the start, so that a file in the current folder shadows no module that we need.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from tocsin.engine.child_main import main; main(int(sys.argv[1]))"


class Address(NamedTuple):
    module: str
    file: str | None
    name: str | None  # none if the module has something else under the function's name


class ChildRequest(NamedTuple):
    """What the parent tells the child."""

    argv: list[str]
    function: Address
    wraps: list[Address | str]  # text describes one that only its scheduler can lead to
    run: RunRow
    policy: str
    pipes: tuple[TaskPipe, ...]
    sizes: Sizes
    lease: float
    store: str | None
    has_engine: bool  # then the URL is not enough, and the child asks how to connect
    namespace: str
    settings: dict[str, Any]


class OptionsRequest:
    """The child asks how the store's engine connects."""


def run_in_child(attempt: Attempt) -> Outcome:
    if sys.platform == "win32":
        raise Fail("process=True needs a POSIX system")
    request = _request(attempt)
    ours, theirs = Pipe()
    with ours, theirs:
        child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
            stdin=subprocess.PIPE,  # never written to: the child sees it close when this process dies
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        theirs.close()
        with child:
            try:
                ours.send(request)
                return _await_outcome(attempt, ours, child)
            except (EOFError, ConnectionError):
                return _vanished(child)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)


def _await_outcome(attempt: Attempt, pipe: Connection, child: "subprocess.Popen[bytes]") -> Outcome:
    while not attempt.look_for_stop():
        if not pipe.poll(WATCH_SECONDS):
            if child.poll() is not None and not pipe.poll():
                return _vanished(child)
            continue
        message = pipe.recv()
        if isinstance(message, Outcome):
            attempt.output = pipe.recv()
            return message
        try:
            if isinstance(message, OptionsRequest):
                pipe.send_bytes(_engine_options(attempt))
            else:
                attempt.store_checkpoint(message)
                pipe.send(None)
        except TocsinError as error:
            pipe.send(error)
    return invoke.timed_out(attempt) if attempt.stop_reason == "timeout" else Outcome("interrupted")


def _engine_options(attempt: Attempt) -> bytes:
    location = attempt.env.store.location
    try:
        return pickle.dumps(location.engine_options())
    except Exception as error:  # an SSLContext, for one, cannot be passed on
        why = location.scrub(summary(error))
        raise StoreError(f"a child process cannot connect as the store's engine does: {why}") from None


def _vanished(child: "subprocess.Popen[bytes]") -> Outcome:
    code = child.wait()
    reason = f"its process was killed by signal {-code}" if code < 0 else f"its process exited with code {code}"
    return Outcome("errored", reason=reason, error=reason)


def _request(attempt: Attempt) -> ChildRequest:
    env, location = attempt.env, attempt.env.store.location
    url = None if location.in_memory else as_text(location.url)
    return ChildRequest(
        sys.argv,
        _address(importable(attempt.entry.handler.function)),
        [_wrap_address(wrap.source) for wrap in env.wraps if wrap.source is not None],
        attempt.run,
        attempt.entry.policy,
        attempt.entry.pipes,
        env.sizes,
        env.lease,
        url,
        location.has_engine,
        env.store.namespace,
        env.app.child_settings(url or "memory", env.store.namespace) if env.app else {},
    )


def _address(function: Callable[..., Any]) -> Address:
    module = sys.modules[function.__module__]
    name = module.__spec__.name if module.__spec__ else module.__name__
    is_there = find_member(module, function.__qualname__) is function
    return Address(name, getattr(module, "__file__", None), function.__qualname__ if is_there else None)


def _wrap_address(source: Callable[..., Any]) -> Address | str:
    with suppress(BadInput):
        if (address := _address(importable(source))).name:
            return address
    return short_repr(source)


def find_member(module: object, name: str) -> Any:
    found: Any = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    return handler_of(found).function if isinstance(found, Task) else found
