"""Gives every wait for a database server a deadline.

A proxy can keep a connection open and forward nothing, which no TCP setting notices. A short timeout would also end
slow statements and waits for locks, so the server is asked, on a new connection, whether it is still working.
"""

import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tocsin._util.log import log
from tocsin.store.dialects.server import Server

LONGEST_WAIT_SECONDS = 70.0  # over MySQL's own 50 s for a lock, which gives the better message


@dataclass(eq=False, slots=True)
class Link:
    """One watched connection."""

    fileno: Callable[[], int]
    limit: float
    session: int | None = None  # the server's id for it; none behind a pooler
    began: float = 0  # its latest wait
    busy_at: float = 0  # when the server was last known to be working for it
    why_closed: str | None = None


class Deadlines:
    """Watches the connections to one server, from a thread that lives while they are in use."""

    def __init__(
        self, dialect: Server, connect: Callable[[], Any], lease: float, on_silence: Callable[[], None]
    ) -> None:
        self._dialect = dialect
        self._connect = connect
        self._on_silence = on_silence
        # Three of these fit between a renewal that gets no reply and the moment at which work must stop.
        self._patience = min(max(lease / 8, 0.25), 5.0)
        self._reset()

    def watch(self, raw: Any) -> Link:
        if self._process != os.getpid():
            self._reset()
        link = Link(partial(self._dialect.fileno, raw), LONGEST_WAIT_SECONDS)
        for name in self._dialect.waiting_methods:
            setattr(raw, name, partial(self._wait, link, getattr(raw, name)))
        return link

    def silence(self) -> float | None:
        """For how long the server has neither replied nor said that it is busy, if that is too long."""
        longest = max(map(_quiet_for, self._waiting.copy()), default=0)
        return longest if longest > 1.5 * self._patience else None

    def _reset(self) -> None:
        """A forked child has none of the threads, and must not close its parent's sockets."""
        self._process = os.getpid()
        self._waiting: set[Link] = set()
        self._watching, self._asking = threading.Lock(), threading.Lock()
        self._used = False

    def _wait(self, link: Link, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        link.began, self._used = time.monotonic(), True
        self._waiting.add(link)
        try:
            if not self._watching.locked():
                _start(self._watching, self._watch)
            return method(*args, **kwargs)
        except Exception as error:
            if link.why_closed:  # the driver would blame the server for closing it
                error.args = (*error.args[:-1], link.why_closed)
            raise
        finally:
            self._waiting.discard(link)

    def _watch(self) -> None:
        try:
            while self._used or self._waiting:
                self._used = False
                time.sleep(self._patience / 2)
                for link in self._waiting.copy():
                    if time.monotonic() - (began := link.began) > link.limit:
                        self._close(link, began, unless_moving=False)
                    elif _quiet_for(link) > self._patience:
                        _start(self._asking, self._ask)
        finally:
            self._watching.release()
        if self._waiting:
            _start(self._watching, self._watch)

    def _ask(self) -> None:
        waits = {link: (link.began, _quiet_for(link)) for link in self._waiting.copy()}
        try:
            # If the server cannot be asked, nothing is known, and the waits keep their limit.
            with suppress(Exception), closing(self._connect()) as raw:
                self.watch(raw).limit = 4 * self._patience
                busy = self._dialect.busy_sessions(raw)
                for link, (began, quiet_for) in waits.items():
                    if self._is_among(link, busy):
                        link.busy_at = time.monotonic()
                    elif quiet_for > 2.5 * self._patience:
                        self._close(link, began, unless_moving=True)
        finally:
            self._asking.release()

    def _is_among(self, link: Link, busy: Mapping[int, float]) -> bool:
        if link.session is None:  # any slow statement may be this one
            return any(seconds >= self._patience / 2 for seconds in busy.values())
        return link.session in busy

    def _close(self, link: Link, began: float, *, unless_moving: bool) -> None:
        """Shuts the socket down, which ends the wait with the driver's own error."""
        with suppress(Exception), socket.socket(fileno=socket.dup(link.fileno())) as duplicate:
            if link in self._waiting and link.began == began and not (unless_moving and _is_moving(duplicate)):
                link.why_closed = f"no reply from the server in {time.monotonic() - began:.1f} s"
                self._on_silence()
                duplicate.shutdown(socket.SHUT_RDWR)
                log.warning("closed a connection to the store: %s", link.why_closed)


def _quiet_for(link: Link) -> float:
    return time.monotonic() - max(link.began, link.busy_at)


def _is_moving(end: socket.socket) -> bool:
    """Whether a reply is waiting to be read, or a large statement is still being sent."""
    with selectors.DefaultSelector() as selector:
        selector.register(end, selectors.EVENT_READ | selectors.EVENT_WRITE)
        return [events for _, events in selector.select(0)] != [selectors.EVENT_WRITE]


def _start(running: threading.Lock, work: Callable[[], None]) -> None:
    """Unless it is running. `work` releases the lock."""
    if running.acquire(blocking=False):
        try:
            threading.Thread(target=work, name="tocsin-deadlines", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting, or has no more threads
            running.release()
