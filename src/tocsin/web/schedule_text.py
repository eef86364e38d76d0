"""A schedule of any kind as the text of one field."""

from contextlib import suppress

from tocsin.errors import BadInput, BadSchedule
from tocsin.schedules import AnyOf, Schedule, from_spec, from_text, to_spec
from tocsin.web import typed_values

EXAMPLES = {
    "Daily": "0 9 * * *",
    "Weekdays": "Mon..Fri 09:00",
    "Interval": "every 15m",
    "Once": "{tomorrow} 09:00",
    "Every other Tuesday": "DTSTART:{compact}T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU",
    "Business days": '{{"days": {{"business_days": {{"country": "FR"}}}}, "times": ["09:00"]}}',
    "Several": "Mon..Fri 09:00\nSat 11:30",
    "Quartz": '{{"cron": "0 0 12 ? * 2-6", "dialect": "quartz"}}',
}
_OF_A_RULE = ("DTSTART", "EXDATE", "RDATE", "BEGIN:")


def read_schedule(text: str) -> Schedule:
    """Its JSON form, a recurrence rule with its other lines, or else one schedule on each line."""
    text = text.removeprefix("\ufeff").strip()
    if not text:
        raise BadSchedule("give a schedule, such as '0 9 * * *', 'Mon..Fri 09:00' or 'every 15m'")
    if text.startswith("{"):
        return from_spec(typed_values.read(typed_values.document, text, "schedule"))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1 or any(line.upper().startswith(_OF_A_RULE) for line in lines):
        return from_text(text)
    return AnyOf(*map(from_text, lines))


def write_schedule(schedule: Schedule | None) -> str:
    """Text that reads as the same schedule, but for its zone, which has a field of its own."""
    if schedule is None:
        return ""
    spec = {key: value for key, value in to_spec(schedule).items() if key != "tz"}
    lines = []
    for member in spec.get("any_of") or [spec]:
        if "rrule" in member and "start" in member:
            lines.append("DTSTART:" + member["start"].replace("-", "").replace(":", ""))
        kind, text = next(iter(member.items()))
        lines.append({"every": f"every {text}", "rrule": f"RRULE:{text}"}.get(kind, str(text)))
    with suppress(BadInput):
        if to_spec(read_schedule("\n".join(lines))) == spec:
            return "\n".join(lines)
    return typed_values.as_json(spec)
