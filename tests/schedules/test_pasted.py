"""Schedules as they come from other programs."""

from datetime import UTC, datetime

import pytest

from tocsin import BadSchedule, OnCalendar, Once, Recurrence
from tocsin.schedules import from_text


def invitation(*lines):
    return "\r\n".join(["BEGIN:VCALENDAR", "BEGIN:VEVENT", *lines, "END:VEVENT", "END:VCALENDAR"])


@pytest.mark.parametrize(
    ("written", "zone", "hour"),
    [("Romance Standard Time", "Europe/Paris", 7), ('"Eastern Standard Time"', "America/New_York", 13)],
)
def test_an_invitation_from_outlook(written, zone, hour):
    text = invitation(
        "DESCRIPTION:" + "Join the meeting\r\n " * 2000,
        "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU",
        f"EXDATE;TZID={written}:20270316T090000",
        f"DTSTART;TZID={written}:20270105T090000",
    )
    schedule = Recurrence(text)
    assert (schedule.tz, schedule.next_after("2027-03-03")) == (zone, datetime(2027, 3, 30, hour, tzinfo=UTC))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["DTSTART:20270105T090000"], "use Once"),
        (["RRULE:FREQ=DAILY", "EXDATE:" + "20270105," * 2000], "longer than"),
        (["RRULE:FREQ=DAILY", "DESCRIPTION:" + "x" * 1_000_000], "longer than"),
    ],
)
def test_an_invitation_that_is_refused(lines, message):
    with pytest.raises(BadSchedule, match=message):
        Recurrence(invitation(*lines))


def test_text_is_told_apart():
    assert from_text("at(2027-03-28T02:30:00)") == Once("2027-03-28T02:30:00")
    for event in "Mon *-05~07/1", "*-01-01", "2027-*-01":
        assert from_text(event) == OnCalendar(event)


def test_the_advice_on_a_missing_start_can_be_followed_in_text():
    with pytest.raises(BadSchedule, match="'DTSTART:20270105T090000' before the rule"):
        from_text("FREQ=WEEKLY;INTERVAL=2")
    assert from_text("DTSTART:20270105T090000 RRULE:FREQ=WEEKLY;INTERVAL=2").next_after("2027-01-06").day == 19
