"""Asks `authorize_run` whether an attempt may go on."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from tocsin._util.loops import CannotRun
from tocsin.engine.attempt import Attempt
from tocsin.engine.catalog import Authorize
from tocsin.engine.invoke import raised
from tocsin.errors import BadInput, StoreError, short_repr
from tocsin.handlers.context import current_attempt
from tocsin.handlers.signals import Cancel, Pause, Skip
from tocsin.model.conversions import job_record, run_record
from tocsin.model.records import Job
from tocsin.rules.outcomes import Outcome
from tocsin.store import jobs


def refusal(attempt: Attempt, authorize: Authorize, loop: Callable[[], asyncio.AbstractEventLoop]) -> Outcome | None:
    """None to go on. It blocks, so it runs in a thread; a hook that is a coroutine runs on `loop`."""
    if attempt.run.notes.get("alert"):
        return None
    try:
        job = _job(attempt)
    except StoreError:
        return Outcome("unstarted")
    # `current()` is how the hook learns the principal of a run that was piped, or whose job has been removed.
    token = current_attempt.set(attempt)
    try:
        answer: Any = authorize(job, run_record(attempt.run))
        if inspect.iscoroutine(answer):
            answer = asyncio.run_coroutine_threadsafe(answer, loop()).result()
        match answer:
            case None:
                return None
            case Skip():
                return Outcome("refused", reason=str(answer), verdict="skip")
            case Pause(why):
                return Outcome("refused", reason=why, verdict="pause")
            case Cancel(why):
                return Outcome("refused", reason=why, verdict="cancel")
        raise BadInput(f"authorize_run returned {short_repr(answer)}: it must return None, Skip, Pause or Cancel")
    except CannotRun:
        raise
    except BaseException as error:
        outcome = raised(attempt, error)
        outcome.kind, outcome.error_types = "errored", frozenset()
        return outcome
    finally:
        current_attempt.reset(token)


def _job(attempt: Attempt) -> Job | None:
    name = attempt.run.job
    row = None if name is None else attempt.env.store.read(lambda db: jobs.get(db, name))
    return None if row is None else job_record(row)
