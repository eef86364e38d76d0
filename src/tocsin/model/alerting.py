"""The events that can become alerts, and which of them `notify_on` chooses."""

import re
from collections.abc import Sequence

from tocsin.errors import BadInput, short_repr, unknown

# With the words that an alert uses for each.
ALERTS = {
    "run.failed": "failed",
    "run.skipped": "missed an occurrence",
    "run.slow": "is slow",
    "run.awaiting_input": "waits for input",
    "run.output": "printed something",
    "job.paused": "was paused",
    "job.expired": "expired",
    "job.overdue": "is overdue",
    "job.late": "is late",
    "job.pending_approval": "waits for approval",
    "job.resolved": "has succeeded again",
    "job.retired": "was retired",
    "instance.gone": "is gone",
    "health.degraded": "is in trouble",
    "health.restored": "has recovered",
}
RECOVERIES = {"job.resolved", "health.restored"}
MAILER = "tocsin.notify.mail"  # the task of a program that has the setting `mail`
MAX_ADDRESSES = 100
ALL = "all"
_ONLY_IF_NAMED = {"run.output"}
_NOT_BY_DEFAULT = {"job.resolved", "job.retired", "instance.gone", "health.degraded", "health.restored", "run.output"}


def read_notify_on(value: object) -> tuple[str, ...]:
    """From a list, or from text in which commas or blanks separate the events."""
    words = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(words, list | tuple | set | frozenset) or not all(isinstance(word, str) for word in words):
        raise BadInput(f"give 'all' or a list of events, not {short_repr(value)}")
    events = sorted({word.strip().lower() for word in words})
    for event in events:
        if event != ALL and event not in ALERTS:
            raise BadInput(unknown("event", event, [ALL, *ALERTS]))
    return tuple(events)


def read_addresses(value: object) -> tuple[str, ...]:
    """As in a crontab's MAILTO, where commas separate them and one may be just a user's name."""
    words = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or len(words) > MAX_ADDRESSES:
        raise BadInput(f"give up to {MAX_ADDRESSES} mail addresses, not {short_repr(value)}")
    for word in words:
        if not isinstance(word, str) or not re.fullmatch(r"\w[\w.+='-]{0,63}(@\w[\w.-]{0,252})?", word):
            raise BadInput(f"{short_repr(word)} is no mail address")
    return tuple(dict.fromkeys(words))


def is_chosen(event: str, notify_on: Sequence[str] | None) -> bool:
    if notify_on is None:
        return event not in _NOT_BY_DEFAULT
    return event in notify_on or (ALL in notify_on and event not in _ONLY_IF_NAMED)
