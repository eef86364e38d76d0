"""`run --processes N`: child processes that get our signals, are restarted if they crash, and stop when we die."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tocsin._util.log import log
from tocsin._util.signal_handlers import handling
from tocsin.cli.exits import BAD_INPUT, FAILURE, exit_code
from tocsin.errors import EXIT_ON_FAILURE, TocsinError

POLL_SECONDS = 0.1
FIRST_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 30.0
# How a child says that it could not start, which no crash looks like, and the exit code that each stands for.
_REFUSALS = {78: BAD_INPUT, 69: FAILURE}  # EX_CONFIG, EX_UNAVAILABLE
_STOPS = (signal.SIGINT, signal.SIGTERM)
_RELOADS = (signal.SIGHUP,) if hasattr(signal, "SIGHUP") else ()


@dataclass
class _Child:
    number: int
    process: "subprocess.Popen[bytes] | None" = None
    start_at: float = 0
    delay: float = 0  # before its latest start; none for the first


class Supervisor:
    def __init__(self, arguments: list[str], count: int) -> None:
        self._arguments = arguments
        self._children = [_Child(number) for number in range(1, count + 1)]
        self._stopping = False
        self._exit_code = 0

    def serve(self) -> int:
        """Until all children have ended for good. Returns the exit code."""
        earlier = {number: signal.signal(number, lambda got, _: self._forward(got)) for number in (*_STOPS, *_RELOADS)}
        while self._children:
            self._children = [child for child in self._children if self._keep(child)]
            time.sleep(POLL_SECONDS)
        for number, handler in earlier.items():
            signal.signal(number, handler)
        return self._exit_code

    def _forward(self, number: int) -> None:
        self._stopping |= number in _STOPS
        for child in self._children:
            if child.process is not None:
                # Windows cannot send SIGINT, but there the children share the console and get Ctrl-C themselves.
                with suppress(ValueError):
                    child.process.send_signal(number)

    def _keep(self, child: _Child) -> bool:
        if child.process is None:
            if not self._stopping and time.monotonic() >= child.start_at:
                self._start(child)
            return child.process is not None or not self._stopping
        if (code := child.process.poll()) is None:
            return True
        with child.process:  # closes the pipe
            child.process = None
        if code == EXIT_ON_FAILURE or (code in _REFUSALS and not child.delay):
            self._exit_code = _REFUSALS.get(code, code)
            if not self._stopping:
                self._forward(signal.SIGTERM)
        if self._stopping or code == 0:
            return False
        lasted = time.monotonic() - child.start_at > MAX_DELAY_SECONDS
        child.delay = FIRST_DELAY_SECONDS if lasted else min(2 * child.delay or FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS)
        child.start_at = time.monotonic() + child.delay
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        log.error("process %d %s: starting it again in %g s", child.number, how, child.delay)
        return True

    def _start(self, child: _Child) -> None:
        child.start_at = time.monotonic()
        child.process = start_child(child.number, self._arguments)
        if self._stopping:  # the signal came while it was being started
            child.process.terminate()


def start_child(number: int, arguments: list[str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "tocsin", "run", f"--child={number}", *arguments],
        stdin=subprocess.PIPE,  # never written to: the child sees it close when this process dies
        start_new_session=True,  # or Ctrl-C would reach it twice, which cuts the grace period short
    )


@contextmanager
def supervised() -> Iterator[None]:
    """Around the life of a child."""
    _follow_supervisor()
    try:
        with handling(_RELOADS, lambda *_: None):  # until there is something to reload
            yield
    except TocsinError as error:
        log.error("%s", error)
        raise SystemExit(next(code for code, meant in _REFUSALS.items() if meant == exit_code(error))) from None


def _follow_supervisor() -> None:
    """Stop gracefully when the supervisor is gone."""
    lifeline = os.dup(0)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        with suppress(OSError):
            os.read(lifeline, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, name="tocsin-lifeline", daemon=True).start()
