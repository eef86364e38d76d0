"""Stops attempts that run out of time or of lease. It does no I/O, so a hung store cannot keep it from that."""

import time

from tocsin._util.log import log
from tocsin.engine.attempt import Attempt, StopReason
from tocsin.engine.lease import Lease
from tocsin.engine.runner import Runner
from tocsin.engine.service import Service, Wakeup
from tocsin.model.rows import SECOND

IDLE_SECONDS = 5.0
_WHY = {
    "timeout": "has run past its timeout",
    "lease": "may no longer be ours, as the lease could not be renewed",
    "cancel": "was cancelled",
    "shutdown": "did not finish within the grace period",
}


def stop_attempt(attempt: Attempt, reason: StopReason) -> None:
    if attempt.stop(reason):
        killable = attempt.entry.handler.is_async or attempt.policy.process
        action = "stopping it" if killable else "its thread is told to stop, and waited for"
        log.warning("%s (run %d) %s: %s", attempt.run.job or attempt.run.task, attempt.run.id, _WHY[reason], action)


class Watchdog(Service):
    def __init__(self, runner: Runner, lease: Lease, wakeup: Wakeup) -> None:
        super().__init__(wakeup)
        self._runner = runner
        self._lease = lease

    def step(self) -> float:
        pause = min(IDLE_SECONDS, self._lease.row.shortest_lease / SECOND / 10)
        for attempt in self._runner.active.copy():
            limits: dict[StopReason, float] = {"lease": self._lease.time_left(attempt.lease)}
            if attempt.policy.timeout is not None:
                limits["timeout"] = attempt.began + attempt.policy.timeout.total_seconds() - time.monotonic()
            for reason, left in limits.items():
                if left <= 0:
                    stop_attempt(attempt, reason)
                else:
                    pause = min(pause, left)
        return pause
