"""Looks, while runs are going, whether someone has cancelled one or taken it over."""

from tocsin.engine.role import Role
from tocsin.engine.runner import Runner
from tocsin.engine.watchdog import stop_attempt
from tocsin.ops import finish
from tocsin.ops.core import Core

BUSY_SECONDS = 0.25
IDLE_SECONDS = 1.0


class Inspector(Role):
    def __init__(self, core: Core, runner: Runner) -> None:
        super().__init__()
        self._core = core
        self._runner = runner

    def step(self) -> float:
        attempts = [attempt for attempt in self._runner.active.copy() if attempt.stop_reason is None]
        claims = finish.requests(self._core, [attempt.run.id for attempt in attempts]) if attempts else {}
        for attempt in attempts:
            token, cancelling = claims.get(attempt.run.id, (None, 0))
            if cancelling or token != attempt.run.token:
                stop_attempt(attempt, "cancel" if cancelling else "lease")
        return BUSY_SECONDS if attempts else IDLE_SECONDS
