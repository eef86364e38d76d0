"""The fields for the options of a job or of one run, and for the end of a pause or an override."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from tocsin.errors import BadInput
from tocsin.web import typed_values
from tocsin.web.typed_values import as_json

_SWITCH = {"true": "yes", "false": "no"}
# Each one's kind, or its choices, and a hint. One that is not listed is read as JSON, or else as text.
_KNOWN: dict[str, tuple[str | Iterable[str], str]] = {
    "description": ("text", "what it is for"),
    "group": ("text", ""),
    "timeout": ("duration", "per attempt"),
    "retry": ("any", "attempts, or a Retry as JSON"),
    "priority": ("integer", "higher first"),
    "queue": ("text", ""),
    "pool": ("text", ""),
    "concurrency": ("integer", "runs at once"),
    "rate": ("text", "such as 100/m"),
    "limit_by": ("text", "an argument's name"),
    "overlap": (("wait", "skip", "allow"), "if it is still running"),
    "misfire": (("latest", "all", "skip"), "if runs were missed"),
    "max_lateness": ("duration", "skip a run this late"),
    "jitter": ("duration", "start up to this much later"),
    "starts_at": ("date-time", ""),
    "ends_at": ("date-time", ""),
    "blackout": ("json", '[{"start": "0 22 * * FRI", "duration": "56h"}]'),
    "needs": ("names", "jobs, with commas"),
    "pause_after": ("integer", "failures in a row"),
    "succeed_within": ("duration", "or alert"),
    "warn_after": ("duration", "alert if it is slower"),
    "notify": ("names", "tasks, with commas"),
    "notify_on": ("names", "events, with commas, or all"),
    "mailto": ("names", "addresses, with commas"),
    "on_failure": ("text", "a task's name"),
    "keep_args": (("always", "on_error", "never"), ""),
    "logs": ("any", "true, false or a size"),
    "process": ("any", "true, false or reuse"),
    "metadata": ("json", "JSON object"),
    **dict.fromkeys(("enabled", "run_on_start", "recover", "exit_on_failure", "notify_output"), (_SWITCH, "")),
    **dict.fromkeys(("lookahead", "lease", "grace", "retention"), ("duration", "such as 1h")),
    **dict.fromkeys(("max_calls", "recycle_after"), ("integer", "")),
    "at": ("date-time", "not before"),
    "expires": ("duration", "skip it if not started by then"),
    "tags": ("names", "with commas"),
    "key": ("text", "one unfinished run for each"),
    "debounce": ("duration", "with a key"),
    "max_wait": ("duration", "with debounce"),
}


def _json_or_text(text: str) -> Any:
    if text[0] in "[{":
        return typed_values.document(text)
    with suppress(ValueError):
        return typed_values.document(text.lower())
    return text


class Option(NamedTuple):
    name: str
    kind: str
    hint: str
    text: str
    placeholder: str  # what holds while it is blank
    choices: dict[str, str]

    @property
    def key(self) -> str:
        return f"option.{self.name}"

    def read(self, text: str, zone: str) -> Any:
        readers: dict[str, Callable[[str], Any]] = {
            "text": str,
            "integer": typed_values.integer,
            "duration": typed_values.duration,
            "date-time": lambda text: typed_values.instant(text, zone),
            "names": lambda text: [name.strip() for name in text.split(",") if name.strip()],
        }
        is_json = self.kind != "text" and text.strip()[0] in "[{"
        reader = _json_or_text if is_json or self.kind not in readers else readers[self.kind]
        value = typed_values.read(reader, text, self.name)
        return "all" if (self.name, value) == ("notify_on", ["all"]) else value


def options_for(names: Iterable[str], zone: str, own: Mapping[str, Any], inherited: Mapping[str, Any]) -> list[Option]:
    """In the order in which they are usually wanted."""
    wanted, found = {*names}, []
    for name in [*(name for name in _KNOWN if name in wanted), *sorted(wanted - _KNOWN.keys())]:
        form, hint = _KNOWN.get(name, ("any", ""))
        kind = form if isinstance(form, str) else "any"
        text, placeholder = (_text(values.get(name), kind, zone) for values in (own, inherited))
        choices = {} if isinstance(form, str) else {word: _SWITCH.get(word, word) for word in form}
        if choices:
            choices = {"": f"as usual: {choices.get(placeholder, placeholder)}"} | choices
        hint = f"{hint} {zone}".strip() if kind == "date-time" else hint
        found.append(Option(name, kind, hint, text, "" if "{" in placeholder else placeholder, choices))
    return found


def read_options(options: Iterable[Option], form: Mapping[str, str], zone: str) -> dict[str, Any]:
    """Those that are filled in."""
    return {each.name: each.read(form[each.key], zone) for each in options if form.get(each.key, "").strip()}


def _text(value: Any, kind: str, zone: str) -> str:
    if value in (None, [], {}):
        return ""
    if kind == "date-time":
        return typed_values.as_typed(value, kind, zone)
    if kind == "names" and not any("," in name for name in value):
        return ", ".join(value)
    return value if isinstance(value, str) else as_json(value)


def read_duration(form: Mapping[str, str], name: str, what: str) -> timedelta | None:
    return typed_values.read(typed_values.duration, form[name], what) if form.get(name, "").strip() else None


def read_end(form: Mapping[str, str], zone: str) -> timedelta | datetime | None:
    """From the fields of the macro `terms`."""
    span, until = read_duration(form, "for", "duration"), form.get("until", "").strip()
    if span is not None and until:
        raise BadInput("give either for how long or until when, not both")
    return typed_values.read(lambda text: typed_values.instant(text, zone), until, "end") if until else span
