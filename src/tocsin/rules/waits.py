"""How a run waits for its steps, and how it is woken."""

from collections.abc import Sequence

from tocsin._util.sizes import one_line
from tocsin.model.rows import BLOCKED, GATHERING, NEVER, RECEIVING, TIMED, RunRow
from tocsin.model.steps import StepRow, waits_for
from tocsin.rules.overlap import block_until_review


def suspend(run: RunRow, waits: Sequence[StepRow], now: int) -> None:
    """Until the first of these steps can go on. It gives up its job's turn only if they all wait for a message."""
    wake_at = min((step.wake_at for step in waits if step.wake_at is not None), default=NEVER)
    run.attempt -= 1
    run.note(waits=[step.position for step in waits], deaths=None)
    run.wait_until(now if wake_at == NEVER else wake_at, now)
    run.reason = one_line(f"waits for {waits_for(waits[0])}" + f", and {len(waits) - 1:,} more" * (len(waits) > 1))
    if wake_at > now and all(step.kind == "receive" for step in waits):
        run.state, run.queue_at = RECEIVING, wake_at
    elif wake_at == NEVER:
        run.state = GATHERING


def wake(run: RunRow, now: int) -> None:
    """Only a run that has given up its job's turn needs the job's lock for this."""
    if run.state in (RECEIVING, BLOCKED, GATHERING, TIMED) and run.notes.get("waits"):
        has_turn = run.state in (GATHERING, TIMED)
        run.wait_until(now, now)
        run.reason = None
        if not has_turn:
            block_until_review(run)
