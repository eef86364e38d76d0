"""What an instance finds wrong with itself."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tocsin.engine.attempt import Attempt
from tocsin.engine.runner import Runner
from tocsin.engine.service import Service
from tocsin.model.findings import Finding
from tocsin.model.queues import slots_for
from tocsin.model.settings import Settings
from tocsin.store.database import Store

HUNG_SECONDS = 5.0  # past its timeout; stopping a command or a child process takes less
LISTED = 20


class SelfCheck:
    """It does no I/O, so it answers while the store hangs."""

    def __init__(
        self,
        store: Store,
        services: Sequence[Service],
        runner: Runner,
        settings: Settings,
        declared: Callable[[], Sequence[Finding]],
    ) -> None:
        self._store = store
        self._services = services
        self._runner = runner
        self._settings = settings
        self._declared = declared

    def findings(self) -> list[Finding]:
        found = [self._store.problem(), *(service.problem() for service in self._services)]
        found += self._declared()[:LISTED]
        return [each for each in (*found, self._runner.loop_problem(), self._runner.fault, *self._hangs()) if each]

    def _hangs(self) -> Iterator[Finding]:
        now, settings = time.monotonic(), self._settings
        hung = sorted((each for each in self._runner.active.copy() if _is_hung(each, now)), key=lambda one: one.run.id)
        advice = "restart this process, and give such tasks process=True so that they can be killed"
        if len(hung) >= settings.slots:
            yield Finding(f"every slot is held by a run that is past its timeout: {advice}", "slots_stuck")
            return
        for name, count in Counter(each.run.queue for each in hung).items():
            if count >= slots_for(settings.queues, name):
                text = f"every slot of the queue {name!r} is held by a run that is past its timeout: {advice}"
                yield Finding(text, "slots_stuck", name)
        for name, run in [*{each.run.job or each.run.task: each.run for each in hung}.items()][:LISTED]:
            yield Finding(f"run {run.id} of {name!r} is past its timeout and will not stop: {advice}", "run_hung", name)


def _is_hung(attempt: Attempt, now: float) -> bool:
    timeout = attempt.policy.timeout
    return timeout is not None and now - attempt.began > timeout.total_seconds() + HUNG_SECONDS
