"""Gives a child process its parent's logging.

Importing the program makes most log handlers again, and those work in the child. The others, such as the console of
`tocsin run`, stay in the parent and are sent their records.
"""

import logging
import os
import sys
from collections.abc import Callable, Mapping

from tocsin.engine.child_protocol import LoggerSetup, Record

_PLAIN = (str, int, float, bool, type(None))


def describe_loggers() -> tuple[dict[str, LoggerSetup], dict[int, logging.Handler]]:
    """In the parent. Also returns the handlers by their numbers."""
    loggers = _loggers()
    handlers = {id(handler): handler for logger in loggers for handler in logger.handlers}
    setups = {
        logger.name: LoggerSetup(logger.level, logger.propagate, {id(one): _likeness(one) for one in logger.handlers})
        for logger in loggers
    }
    return setups, handlers


def deliver(message: Record, handlers: Mapping[int, logging.Handler]) -> None:
    """In the parent."""
    record, handler = logging.makeLogRecord(message.fields), handlers[message.handler]
    if record.levelno >= handler.level:
        try:
            handler.handle(record)
        except Exception:
            handler.handleError(record)


def follow_parent(setups: Mapping[str, LoggerSetup], send: Callable[[Record], None]) -> None:
    """In the child, once the program is imported."""
    for name, setup in setups.items():
        logger = logging.getLogger(name)
        logger.level, logger.propagate = setup.level, setup.propagate
        # The parent may have replaced a console handler of the program's with its own.
        kept = [one for one in logger.handlers if _likeness(one) in setup.handlers.values() or not _is_console(one)]
        own = set(map(_likeness, kept))
        logger.handlers = kept + [
            _Forwarder(number, send) for number, like in setup.handlers.items() if like not in own
        ]
    logging.root.setLevel(logging.root.level)  # clears the cached levels, once for all loggers


def _loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def _likeness(handler: logging.Handler) -> str:
    return f"{type(handler).__name__} {type(handler.formatter).__name__} {getattr(handler, 'baseFilename', '')}"


def _is_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


class _Forwarder(logging.Handler):
    def __init__(self, number: int, send: Callable[[Record], None]) -> None:
        super().__init__()
        self._number = number
        self._send = send
        self._process = os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)  # which also fills in `message` and `exc_text`
            if self._process != os.getpid():  # two processes cannot share the pipe
                print(text, file=sys.stderr)
                return
            fields = {key: value if type(value) in _PLAIN else str(value) for key, value in vars(record).items()}
            self._send(Record(self._number, fields | {"msg": record.message, "args": None, "exc_info": None}))
        except Exception:
            self.handleError(record)
