"""Values in the words that pages use."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from markupsafe import Markup, escape

from tocsin._util.times import format_duration, from_micros, parse_zone
from tocsin._util.wording import counted
from tocsin.errors import BadInput, TocsinError
from tocsin.model.queues import served_text
from tocsin.model.records import STOPPED_BY_TIMEOUT, args_were_erased
from tocsin.model.steps import Step
from tocsin.schedules import Schedule, read_windows
from tocsin.web import terminal

# What a page says after a change. Only the key travels in the link, so no link can put words on a page.
NOTICES = {
    "run": "Queued. It starts as soon as a worker is free.",
    "pause": "Paused. Scheduled runs will not start until you resume.",
    "resume": "Resumed.",
    "remove": "Removed. Its history stays.",
    "backfill": "Backfill queued, oldest first.",
    "nothing": "Nothing to backfill: that span has no past occurrence without a run.",
    "pause_job": "Paused.",
    "skip": "Skipped. The job goes on with the occurrence after it.",
    "add": "Created.",
    "update": "Saved. Runs that have not started follow the change.",
    "same": "Nothing was changed.",
    "reset": "Reset. The job is again as it was defined.",
    "gone": "That job has been removed. Its history stays.",
    "twice": "Someone else had just done the same, so it was not done again.",
    "approve": "Approved.",
    "reject": "Rejected.",
    "cancel": "Cancelled. A run that is under way shows as cancelling until it has stopped.",
    "retry": "Queued again, with fresh attempts.",
    "provide": "Input sent. The run goes on.",
    "retry_many": "Queued again, each with fresh attempts.",
    "cancel_many": "Cancelled. Those under way show as cancelling until they have stopped.",
    "some_runs": "Done for some of the runs. The others had changed meanwhile, or cannot take it: their pages say why.",
    "no_runs": "Nothing was done. Those runs had changed meanwhile, or cannot take it: their pages say why.",
    "hold": "Paused. Runs that are under way will finish.",
    "send": "Message sent. The run goes on.",
    "forget": "Forgotten.",
}
# The states of a run in which a notice about it still holds.
_TRUE_WHILE = {
    NOTICES["run"]: ("pending",),
    NOTICES["retry"]: ("pending",),
    NOTICES["provide"]: ("pending", "running"),
    NOTICES["send"]: ("pending", "running"),
    NOTICES["cancel"]: ("running", "cancelled"),
}
_FRAME = re.compile(r'^[ |]+File ".*', re.MULTILINE)
_FLUSH = re.compile(r"^(?: +\| )?(\S.*)", re.MULTILINE)  # not indented, but for the bar of an exception group
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
# Characters that show as nothing or reorder their neighbours. The joiners stay, since scripts and emoji need them.
_UNSEEN = re.compile("[\x7f-\x9f\u200b\u202a-\u202e\u2060-\u206f\ufeff\U000e0000-\U000e01ef]")


def span(duration: timedelta | float) -> str:
    """Roughly, in at most two units."""
    seconds = max(duration.total_seconds() if isinstance(duration, timedelta) else duration, 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    rest, parts = round(seconds), list[str]()
    for symbol, length in _UNITS:
        count, rest = divmod(rest, length)
        if count or parts:
            parts.append(f"{count}{symbol}" if count else "")
    return " ".join(parts[:2]).strip()


def relative(instant: datetime, now: datetime) -> str:
    seconds = abs((instant - now).total_seconds())
    if seconds < 1:
        return "now"
    rough = span(seconds // 60 * 60) if seconds >= 60 else f"{int(seconds)}s"
    return f"in {rough}" if instant > now else f"{rough} ago"


def local(instant: datetime | int, zone: str, pattern: str = "%a %d %b %Y, %H:%M:%S %Z") -> str:
    moment = from_micros(instant) if isinstance(instant, int) else instant
    try:
        return moment.astimezone(parse_zone(zone)).strftime(pattern)
    except TocsinError:  # a zone that only the host that stored it knows
        return moment.strftime(pattern)


def in_words(schedule: Schedule | None) -> str:
    """Without the zone, which pages show apart."""
    words = "unreadable schedule" if schedule is None else schedule.describe().removesuffix(f" ({schedule.tz})")
    return words[:1].upper() + words[1:]


def pretty(value: Any) -> str:
    """JSON, on one line if that is short. Whoever approves a job must see all of its arguments."""
    line = json.dumps(value, ensure_ascii=False)
    text = line if len(line) <= 60 else json.dumps(value, indent=2, ensure_ascii=False)
    return _UNSEEN.sub(lambda unseen: json.dumps(unseen[0])[1:-1], text)


def options(policy: object) -> list[tuple[str, str]]:
    """The options that say something, with their values as plain text."""

    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {text(part)}" for name, part in value.items())
        if isinstance(value, list):
            return ", ".join(map(text, value))
        return value if isinstance(value, str) else json.dumps(value)

    given = policy if isinstance(policy, dict) else {"unreadable": policy}
    if windows := given.get("blackout"):
        with suppress(BadInput):
            given = given | {"blackout": "; ".join(window.describe() for window in read_windows(windows))}
    return [
        (name, text(value)) for name, value in given.items() if value not in (None, [], {}) and name != "description"
    ]


def step_name(step: Step) -> str:
    return step.name + (f" (key {step.key})" if step.key else f" (call {step.number})" * (step.number != 1))


def gist(error: str | None) -> str:
    """The line of a traceback that names the exception, or else the last line."""
    text = terminal.plain(error or "").strip()
    line, after_frames = text.rpartition("\n")[2], _FRAME.split(text)[1:]
    if after_frames and not line.startswith(STOPPED_BY_TIMEOUT) and (named := _FLUSH.search(after_frames[-1])):
        line = named[1]
    return line[:300]


def with_code(text: str) -> Markup:
    """A message marks a command with backticks, as suits a terminal."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


FILTERS: dict[str, Callable[..., Any]] = {
    "span": span,
    "relative": relative,
    "local": local,
    "in_words": in_words,
    "counted": counted,
    "args_were_erased": args_were_erased,
    "gist": gist,
    "with_code": with_code,
    "step_name": step_name,
    "colored": terminal.colored,
    "duration": format_duration,
    "true_in": lambda notice, state: notice if state in _TRUE_WHILE.get(notice, [state]) else None,
    "instant": from_micros,
    "number": "{:,}".format,
    "words": lambda word: word.replace("_", " "),
    "pretty": pretty,
    "options": options,
    "served": served_text,
}
