"""An attempt in a child process. Whatever must be stored, it leaves to the parent's."""

import os
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from tocsin.engine.attempt import Attempt, AttemptEnvironment
from tocsin.engine.catalog import Entry
from tocsin.engine.child_protocol import Call
from tocsin.engine.reports import ProgressValues
from tocsin.errors import ClaimLost, TocsinError
from tocsin.model.policy import Policy
from tocsin.model.rows import RunRow

PROGRESS_SECONDS = 0.2


class Parent:
    """The child's end of the pipe, for any of its threads."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._process = os.getpid()
        self._sending = threading.RLock()
        self.asking = threading.RLock()  # held until the reply has come

    @property
    def is_forked(self) -> bool:
        """Whether this is a process that a handler has forked, which must keep off the pipe."""
        return self._process != os.getpid()

    def receive(self) -> Any:
        return self._pipe.recv()

    def send(self, message: object) -> None:
        if not self.is_forked:
            with self._sending:
                self._pipe.send(message)

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the parent's attempt."""
        if self.is_forked:
            raise TocsinError("a process that a handler has forked cannot store anything for its run")
        with self.asking:
            self.send(Call(method, arguments, wants_reply=True))
            reply = self.receive()
        if isinstance(reply, TocsinError):
            raise reply
        return reply


class ChildAttempt(Attempt):
    def __init__(self, run: RunRow, entry: Entry, policy: Policy, env: AttemptEnvironment, parent: Parent) -> None:
        super().__init__(run, entry, policy, env)
        self._parent = parent
        self._progress: ProgressValues | None = None
        self._ending = threading.Event()

    def end(self) -> None:
        """A thread that the handler has left behind must not speak for the next attempt."""
        with self._parent.asking:
            if self._progress is not None:
                self._tell("set_progress", *self._progress)
            self.has_ended = True
        self._ending.set()

    def set_progress(self, done: float, total: float | None, note: str | None) -> None:
        is_first, self._progress = self._progress is None, (done, total, note)
        if is_first:
            self._tell("set_progress", done, total, note)
            with suppress(RuntimeError):  # the system has no more threads
                threading.Thread(target=self._pass_progress_on, name="tocsin-progress", daemon=True).start()

    def write_log(self, text: str, is_output: bool) -> None:
        self._tell("write_log", text, is_output)

    def store_checkpoint(self, text: str | None) -> None:
        self._ask("store_checkpoint", text)

    def use_step_store(self, method: str, *arguments: object) -> Any:
        return self._ask("use_step_store", method, *arguments)

    def now(self) -> int:
        now: int = self._ask("now")
        return now

    def transaction(self, also: Any = None) -> Any:
        if self.env.store.location.in_memory:
            raise TocsinError("a child process cannot open a transaction in the memory store")
        return super().transaction(also)

    def _pass_progress_on(self) -> None:
        """A message for each call would be too slow for a tight loop."""
        while not self._ending.wait(PROGRESS_SECONDS):
            with self._parent.asking:
                self._tell("set_progress", *self._progress or ())

    def _tell(self, method: str, *arguments: object) -> None:
        if not self._parent.is_forked:
            with self._parent.asking:
                if not self.has_ended:
                    self._parent.send(Call(method, arguments, wants_reply=False))

    def _ask(self, method: str, *arguments: object) -> Any:
        try:
            with self._parent.asking:
                if self.has_ended:
                    raise ClaimLost(f"run {self.run.id} is no longer ours: its attempt has ended")
                return self._parent.ask(method, *arguments)
        except ClaimLost:
            self.has_lost_claim = True
            raise
