"""What a scheduler holds open in one process while that runs handlers."""

import os
import threading
from asyncio import CancelledError
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import Any

from tocsin._util.log import log
from tocsin._util.loops import CannotRun, GetLoop, OwnLoop, run_here
from tocsin.errors import BadInput, Conflict, short_repr
from tocsin.handlers.providers import Need, Provider, key_of
from tocsin.handlers.scope import Scope
from tocsin.handlers.signals import Fail


class Setups:
    """The `@app.setup` generators, and the loop for coroutines when the host lends none.

    Each `enter` is matched by a `leave`. They are counted, as a stopped instance can outlive the next one's start.
    """

    def __init__(self) -> None:
        self.own_loop = OwnLoop()
        self.overrides: dict[object, Provider] = {}  # by the key of the provider that each replaces
        self._providers: dict[object, Provider] = {}
        self._reset()

    def _reset(self) -> None:
        self.values: dict[object, object] = {}  # what each has yielded
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._users = 0
        self._scopes: list[Scope] = []

    def add(self, function: Callable[..., Any]) -> None:
        provider = Provider(function) if callable(function) else None
        if provider is None or not provider.is_generator:
            name = short_repr(function) if provider is None else provider.name
            raise BadInput(f"bad setup {name}: give a generator function, which sets up, yields once and cleans up")
        if self._users and self._process == os.getpid():
            raise Conflict(f"the setup {provider.name} comes too late: register it before the scheduler starts")
        self._providers[key_of(function)] = provider

    @property
    def is_empty(self) -> bool:
        return not self._providers

    def refuse_overrides(self, needs: Iterable[Need]) -> None:
        """For an attempt in a child process, where a test would otherwise reach the real thing in silence."""
        unseen = [*self._providers.values(), *(need.provider for need in needs)] if self.overrides else []
        for provider in unseen:
            if key_of(provider.function) in self.overrides:
                raise Fail(f"the override of {provider.name} cannot follow this task into a child process")
            unseen += [need.provider for need in provider.needs.values()]

    def enter(self, loop: GetLoop | None = None) -> None:
        """All or none. It blocks, so it cannot be called on the handlers' loop."""
        if self._process != os.getpid():  # a fork must neither use nor close its parent's connections
            _inherited.extend(self._scopes)
            self._reset()
        with self._lock:
            self._users += 1
            if self._users == 1:
                try:
                    Context().run(self._enter_all, loop or self.own_loop.get)
                except BaseException:
                    self.leave()
                    raise

    def leave(self, *, cancel: bool = True) -> None:
        """`cancel` is for the tasks that handlers have left behind on our own loop."""
        with self._lock:
            self._users -= 1
            if self._users:
                return
            self.values = {}
            while self._scopes:
                try:
                    run_here(self._scopes.pop().aclose())
                except (Exception, CannotRun, CancelledError):
                    log.exception("a setup could not clean up")
            self.own_loop.rest(cancel=cancel)

    def _enter_all(self, loop: GetLoop) -> None:
        supplied: dict[object, object] = {}
        for key, provider in self._providers.items():
            # A scope each, so that the failure of one is not thrown into the others, past their clean-up.
            self._scopes.append(scope := Scope(loop, supplied, self.overrides))
            value = run_here(scope.supply(provider))
            supplied = scope.values
            # Only the setup's own: a provider that it needs is still called anew for each attempt.
            self.values[key_of(self.overrides.get(key, provider).function)] = value


_inherited: list[object] = []  # kept, as collecting a generator would run its clean-up
