"""The log on standard error, for people or as JSON lines."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from tocsin._util.log import log
from tocsin.cli.output import safe

_FACTS = ("event", "job", "task", "run_id", "attempt")


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).astimezone()
        source = "" if record.name.partition(".")[0] == log.name else f"{record.name}: "
        # Later lines are indented, so that no message can pass for another record.
        text = safe(source + super().format(record)).replace("\n", "\n    ")
        return f"{at:%Y-%m-%d %H:%M:%S} {record.levelname:<7} {text}"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": super().format(record),
        }
        facts = {key: value for key in _FACTS if (value := getattr(record, key, None)) is not None}
        return json.dumps(entry | facts, default=str)


@contextmanager
def console_log(*, as_json: bool, level: str) -> Iterator[logging.Handler]:
    """Tocsin's own records only, so that a target's `logging.basicConfig` still takes effect when it is imported."""
    handler, earlier_level = logging.StreamHandler(), log.level
    handler.setFormatter(_JsonLines() if as_json else _Lines())
    log.addHandler(handler)
    log.setLevel(level.upper())
    try:
        yield handler
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier_level)


@contextmanager
def whole_program(handler: logging.Handler) -> Iterator[None]:
    """Take over the console for all loggers, so that nothing shows twice. Files and other handlers stay."""
    replaced: list[tuple[logging.Logger, logging.Handler]] = []

    def take_over() -> None:
        for logger in (logging.root, log):
            is_owner = logger is (logging.root if log.propagate else log)
            for other in logger.handlers.copy():
                if other is not handler and getattr(other, "stream", None) in (sys.stdout, sys.stderr):
                    logger.removeHandler(other)
                    replaced.append((logger, other))
            (logger.addHandler if is_owner else logger.removeHandler)(handler)

    class Lasting(logging.Logger):
        """`dictConfig` and `fileConfig` disable other loggers and replace handlers, and may be called at any time."""

        disabled = property(lambda _: False, lambda _, __: None)

        def handle(self, record: logging.LogRecord) -> None:
            take_over()
            super().handle(record)

    take_over()
    logging.captureWarnings(log.propagate)
    log.disabled = False
    usual, log.__class__ = type(log), Lasting
    try:
        yield
    finally:
        log.__class__ = usual
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
        log.addHandler(handler)
        for logger, other in replaced:
            logger.addHandler(other)


@contextmanager
def silence() -> Iterator[None]:
    earlier, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = earlier
