"""The log on standard error, for people or as JSON lines."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from tocsin._util.log import log
from tocsin.cli.output import safe

_FACTS = ("event", "job", "task", "run_id")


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
    root = logging.getLogger()
    replaced = [other for other in root.handlers if getattr(other, "stream", None) in (sys.stdout, sys.stderr)]
    for other in replaced:
        root.removeHandler(other)
    owner = root if log.propagate else log
    log.removeHandler(handler)
    owner.addHandler(handler)
    logging.captureWarnings(owner is root)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        owner.removeHandler(handler)
        log.addHandler(handler)
        for other in replaced:
            root.addHandler(other)


@contextmanager
def silence() -> Iterator[None]:
    earlier, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = earlier
