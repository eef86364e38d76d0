"""What an action tells the outside about its run, and how much of the answer it keeps."""

from typing import Any

from tocsin.handlers.context import current

KEPT_OUTPUT = 64 * 1024


def run_facts() -> dict[str, Any]:
    """`Shell` makes `TOCSIN_*` variables of these, so none may have the name of a setting."""
    run = current()
    return {
        "run_id": run.run_id,
        "job": run.job,
        "task": run.task,
        "scheduled_for": run.scheduled_for.isoformat(),
        "previous": run.previous and run.previous.isoformat(),
        "attempt": run.attempt,
        "idempotency_key": run.idempotency_key,
    }
