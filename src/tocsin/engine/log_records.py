"""Hooks into `logging`, for the records that are made inside a handler.

They wrap methods of `Logger`. A record factory would clash with a caller's `extra`, and a log handler would miss the
loggers that do not propagate, turn `basicConfig` off, and be removed by `dictConfig`.
"""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, wraps
from typing import Any

from tocsin._util.log import log
from tocsin.handlers.context import Handle, current_attempt

_MESSAGE = logging.Formatter()


@cache
def add_run_facts() -> None:
    make_record = logging.Logger.makeRecord

    @wraps(make_record)
    def with_facts(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (attempt := current_attempt.get(None)) is not None:
            run = attempt.run
            facts = {"run_id": run.id, "job": run.job, "task": run.task, "attempt": run.attempt}
            vars(record).update(facts | vars(record))
        return record

    logging.Logger.makeRecord = with_facts  # type: ignore[method-assign]


@cache
def capture_records() -> None:
    """For the option `logs`. Where nobody has chosen a level, the run's log gets `INFO`, and the others do not."""
    is_enabled_for, call_handlers = logging.Logger.isEnabledFor, logging.Logger.callHandlers

    @wraps(is_enabled_for)
    def or_captured(self: logging.Logger, level: int) -> bool:
        return is_enabled_for(self, level) or (_capturing(self) is not None and _is_only_captured(self, level))

    @wraps(call_handlers)
    def and_capture(self: logging.Logger, record: logging.LogRecord) -> None:
        if (attempt := _capturing(self)) is not None:
            with suppress(Exception):  # such as a bad format, which the log handlers report
                attempt.write_log(_line(record), is_output=False)
            if _is_only_captured(self, record.levelno):
                return
        call_handlers(self, record)

    logging.Logger.isEnabledFor = or_captured  # type: ignore[method-assign]
    logging.Logger.callHandlers = and_capture  # type: ignore[method-assign]


def _capturing(logger: logging.Logger) -> Handle | None:
    attempt = current_attempt.get(None)
    return attempt if attempt is not None and attempt.keeps_logs and logger is not log else None


def _is_only_captured(logger: logging.Logger, level: int) -> bool:
    if not logging.INFO <= level < logging.WARNING or level <= logger.manager.disable or logger.disabled:
        return False
    while not logger.level and logger.parent is not None:
        logger = logger.parent
    return logger is logging.root and logger.level == logging.WARNING


def _line(record: logging.LogRecord) -> str:
    at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    text = f"{at} {record.levelname:<7} {record.name}: {record.getMessage()}\n"
    # Not `format`, which would leave its own traceback on the record for the program's formatters to use.
    if record.exc_info and record.exc_info[0] is not None:
        text += f"{_MESSAGE.formatException(record.exc_info)}\n"
    return f"{text}{record.stack_info}\n" if record.stack_info else text
