"""An attempt in a child process. Whatever must be stored, it leaves to the parent's."""

import os
import threading
from multiprocessing.connection import Connection
from typing import Any

from tocsin.engine.attempt import Attempt, AttemptEnvironment
from tocsin.engine.catalog import Entry
from tocsin.engine.child_protocol import Call
from tocsin.errors import ClaimLost, TocsinError
from tocsin.model.policy import Policy
from tocsin.model.rows import RunRow


class Parent:
    """The child's end of the pipe, for any of its threads."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._process = os.getpid()
        self._sending = threading.RLock()
        self.asking = threading.RLock()  # held until the reply has come

    def receive(self) -> Any:
        return self._pipe.recv()

    def send(self, message: object) -> None:
        if self._process == os.getpid():
            with self._sending:
                self._pipe.send(message)

    def tell(self, method: str, *arguments: object) -> None:
        """Call a method of the parent's attempt, without waiting."""
        self.send(Call(method, arguments, wants_reply=False))

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the parent's attempt."""
        if self._process != os.getpid():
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

    def end(self) -> None:
        """A thread that the handler has left behind must not speak for the next attempt."""
        with self._parent.asking:
            self.has_ended = True

    def store_checkpoint(self, text: str | None) -> None:
        self._ask("store_checkpoint", text)

    def transaction(self) -> Any:
        if self.env.store.location.in_memory:
            raise TocsinError("a child process cannot open a transaction in the memory store")
        return super().transaction()

    def _ask(self, method: str, *arguments: object) -> Any:
        try:
            with self._parent.asking:
                if self.has_ended:
                    raise ClaimLost(f"run {self.run.id} is no longer ours: its attempt has ended")
                return self._parent.ask(method, *arguments)
        except ClaimLost:
            self.has_lost_claim = True
            raise
