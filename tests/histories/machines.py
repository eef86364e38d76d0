"""Every kind of history, and how one is tried."""

from functools import partial

import hypothesis
from hypothesis.stateful import run_state_machine_as_test

from tests.histories.jobs import JobHistory
from tests.histories.queues import QueueHistory

MACHINES = {
    f"job-{misfire}-{overlap}": partial(JobHistory, misfire, overlap)
    for misfire in ("latest", "all", "skip")
    for overlap in ("wait", "skip", "allow")
} | {"queues": QueueHistory}


def try_histories(name, *, seed, count, steps):
    settings = hypothesis.settings(
        max_examples=count,
        stateful_step_count=steps,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: MACHINES[name]()), settings=settings)
