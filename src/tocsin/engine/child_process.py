"""The option `process`, in the parent: starts `child_main`, answers its calls and waits for its outcomes."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from multiprocessing import Pipe
from typing import Any

from tocsin._util.log import log
from tocsin.actions.process_group import lifelines
from tocsin.engine import invoke
from tocsin.engine.attempt import Attempt, AttemptEnvironment
from tocsin.engine.child_errors import rebuild_error
from tocsin.engine.child_logging import deliver, describe_loggers
from tocsin.engine.child_protocol import Address, Call, Done, Record, Start, Work, address_of
from tocsin.errors import BadInput, TocsinError, short_repr
from tocsin.handlers.handler import importable
from tocsin.handlers.signals import Fail
from tocsin.rules.outcomes import Outcome
from tocsin.store.urls import as_text

WATCH_MILLISECONDS = 50
EXIT_SECONDS = 10.0  # for a child's teardown, threads and exit hooks
SPARE_SECONDS = 300.0  # a warm child that has not been needed for so long, while others were, exits
# With the parent's path from the start, so that a file in the current folder shadows no module that we need.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from tocsin.engine.child_main import main; main(int(sys.argv[1]))"


class Children:
    """An instance's child processes that are between attempts, or exiting."""

    def __init__(self) -> None:
        self._idle: list[Child] = []  # the last to have worked is the first to work again
        self._exiting: set[threading.Thread] = set()
        self._lock = threading.Lock()
        self._closed = False

    def run(self, attempt: Attempt) -> Outcome:
        if sys.platform == "win32":
            raise Fail("the option `process` needs a POSIX system")
        work, reuses = _work(attempt), attempt.policy.process == "reuse"
        child = (self._take_idle() if reuses else None) or Child(attempt.env)
        try:
            done = child.run(attempt, work)
        except BaseException:
            child.kill()
            raise
        if isinstance(done, Outcome):
            child.kill()
            return done
        attempt.output = done.output
        done.outcome.exception = None if done.exception is None else rebuild_error(done.exception)
        child.attempts_left = min(child.attempts_left, attempt.policy.recycle_after) - 1
        self._put_back(child, reuses and done.is_usable and child.attempts_left > 0)
        return done.outcome

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._retire(self._idle.pop())
        for thread in self._exiting.copy():
            thread.join()

    def _take_idle(self) -> "Child | None":
        with self._lock:
            while self._idle:
                if (child := self._idle.pop()).is_alive:
                    return child
                child.kill()
        return None

    def _put_back(self, child: "Child", keep: bool) -> None:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0].idle_since > SPARE_SECONDS:
                self._retire(self._idle.pop(0))
            if keep and not self._closed:
                self._idle.append(child)
            else:
                self._retire(child)

    def _retire(self, child: "Child") -> None:
        """In the background, since no outcome waits for it (G8)."""

        def wait() -> None:
            child.let_exit()
            self._exiting.discard(thread)

        self._exiting.add(thread := threading.Thread(target=wait, name="tocsin-child", daemon=True))
        try:
            thread.start()
        except RuntimeError:  # the system has no more threads, or the interpreter is exiting
            wait()


class Child:
    """One process, in a group of its own, which serves one attempt at a time."""

    def __init__(self, env: AttemptEnvironment) -> None:
        self.attempts_left = inf
        self.idle_since = 0.0
        loggers, self._log_handlers = describe_loggers()
        self._start: Start | None = _start(env, loggers)
        self._pipe, theirs = Pipe()
        self._readable = select.poll()  # the pipe's own `poll` builds a selector at each call
        self._readable.register(self._pipe, select.POLLIN)
        flags = [*["-O"] * sys.flags.optimize, *(f"-W{option}" for option in sys.warnoptions)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,  # never written to: the child sees it close when this process dies
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        assert self._process.stdin is not None
        self._lifeline = self._process.stdin
        lifelines.add(self._lifeline)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, attempt: Attempt, work: Work) -> Done | Outcome:
        """A bare outcome means that the child has died, or must."""
        try:
            if self._start is not None:
                self._pipe.send(self._start)
                self._start = None
            self._pipe.send(work)
            while not attempt.look_for_stop():
                if isinstance(message := self._receive(), Done):
                    self.idle_since = time.monotonic()
                    return message
                if message is not None:
                    self._answer(attempt, message)
        except (EOFError, ConnectionError):
            return self._vanished()
        return invoke.timed_out(attempt) if attempt.stop_reason == "timeout" else Outcome("interrupted")

    def let_exit(self) -> None:
        """It ends as any program does. Then whatever it has left running is killed."""
        deadline = time.monotonic() + EXIT_SECONDS
        try:
            with suppress(EOFError, ConnectionError):
                self._pipe.send(None)
                while time.monotonic() < deadline:
                    if isinstance(message := self._receive(), Call) and message.wants_reply:
                        self._pipe.send(TocsinError("the attempt has ended"))
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            log.warning("child process %d has not exited after %g s: killing it", self._process.pid, EXIT_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        with self._pipe, self._process, suppress(ProcessLookupError, PermissionError):
            lifelines.discard(self._lifeline)
            os.killpg(self._process.pid, signal.SIGKILL)

    def _receive(self) -> Call | Done | None:
        if not self._readable.poll(WATCH_MILLISECONDS):
            if not self.is_alive and not self._pipe.poll():  # a process that it forked holds the pipe open
                raise EOFError
            return None
        message: Call | Done | Record = self._pipe.recv()
        if isinstance(message, Record):
            deliver(message, self._log_handlers)
            return None
        return message

    def _answer(self, attempt: Attempt, call: Call) -> None:
        try:
            reply = getattr(attempt, call.method)(*call.arguments)
        except TocsinError as error:
            reply = error
        if call.wants_reply:
            self._pipe.send(reply)

    def _vanished(self) -> Outcome:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        code = self._process.returncode
        if code is None:
            reason = "its process closed the pipe to the scheduler"
        else:
            reason = f"its process was killed by signal {-code}" if code < 0 else f"its process exited with code {code}"
        return Outcome("errored", reason=reason, error=reason)


def _start(env: AttemptEnvironment, loggers: dict[str, Any]) -> Start:
    location = env.store.location
    url = None if location.in_memory else as_text(location.url)
    return Start(
        sys.argv,
        [address_of(part) for part in env.app.entry] if env.app else [],
        loggers,
        bool(getattr(sys.stdout, "line_buffering", False)),
        env.sizes,
        env.lease,
        url,
        location.has_engine,
        env.store.namespace,
        env.app.child_settings(url or "memory", env.store.namespace) if env.app else {},
    )


def _work(attempt: Attempt) -> Work:
    entry = attempt.entry
    wraps = [_wrap_address(wrap.source) for wrap in attempt.env.wraps]
    return Work(address_of(importable(entry.handler.function)), wraps, attempt.run, entry.policy, entry.pipes)


def _wrap_address(source: Callable[..., Any]) -> Address | str:
    with suppress(BadInput):
        if (address := address_of(importable(source))).name:
            return address
    return short_repr(source)
