import io
from datetime import UTC, datetime, timedelta
from unittest import mock

from django.core.management import call_command
from django.test import TestCase
from django.utils import timezone
from django_celery_beat import models as beat
from django_celery_beat.schedulers import ModelEntry
from site_config import celery

from mill.models import Sack
from tocsin.django import app

CRONTABS = {
    "weekdays": ("30", "7", "*", "*", "mon-fri", "America/New_York"),
    "first monday": ("0", "9", "1-7", "*", "1", "Europe/Berlin"),
    "steps": ("*/20", "*/5", "*", "*", "*", "Asia/Kolkata"),
    "quarters": ("15", "12", "1,31", "1-12/3", "*", "UTC"),
    "sundays": ("0", "22", "*", "*", "0", "Australia/Sydney"),
}
FIELDS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week", "timezone")
TICK = timedelta(milliseconds=1)


def row(name, task="reports.send", **fields):
    return beat.PeriodicTask.objects.create(name=name, task=task, **fields)


def import_beat(*flags):
    printed = io.StringIO()
    try:
        call_command("tocsin", "import-beat", *flags, stdout=printed, stderr=printed)
    except SystemExit as end:
        return end.code, printed.getvalue()
    return 0, printed.getvalue()


def is_due(entry, now):
    """What beat would say at that instant."""
    entry.schedule.nowfun = lambda: now.astimezone(getattr(entry.schedule, "tz", UTC))
    with mock.patch.object(entry, "_default_now", lambda: now):
        return entry.is_due().is_due


class ImportBeat(TestCase):
    def test_the_next_hundred_instants_are_beats(self):
        now = timezone.now()
        for name, fields in CRONTABS.items():
            row(name, crontab=beat.CrontabSchedule.objects.create(**dict(zip(FIELDS, fields, strict=True))))
        hours = beat.IntervalSchedule.objects.create(every=7, period="hours")
        row("never run", interval=hours)
        row("has run", interval=hours, last_run_at=now - timedelta(hours=2))
        row("starts later", interval=hours, start_time=now + timedelta(days=3))
        assert import_beat()[0] == 0
        for each in beat.PeriodicTask.objects.all():
            job, entry = app.get_job(each.name), ModelEntry(each, app=celery)
            instant = job.next_run_at
            for _ in range(100):
                assert not is_due(entry, instant - TICK) and is_due(entry, instant + TICK), (each.name, instant)
                entry.last_run_at, instant = instant, job.schedule.next_after(instant)

    def test_each_kind_of_row(self):
        soon, past = timezone.now() + timedelta(days=2), datetime(2020, 1, 1, tzinfo=UTC)
        daily = {"crontab": beat.CrontabSchedule.objects.create(minute="0", hour="4")}
        row("ours", "mill.tasks.fill", args='["flour"]', **daily)
        row("djangos", "mill.tasks.add", args="[1]", kwargs='{"b": 2}', **daily)
        row("celerys", args="[1]", kwargs='{"team": "sales"}', queue="reports", expires=soon, **daily)
        row("off", enabled=False, **daily)
        row("once", one_off=True, **daily)
        row("clocked", one_off=True, clocked=beat.ClockedSchedule.objects.create(clocked_time=soon))
        row("expired", expires=past, **daily)
        row("done", one_off=True, total_run_count=1, **daily)
        row("sunrise", solar=beat.SolarSchedule.objects.create(event="sunrise", latitude=1, longitude=1))
        row("unreadable", kwargs="{'a': 1}", **daily)
        row("unfit", "mill.fill", args="[1, 2]", **daily)

        code, planned = import_beat("--dry-run")
        assert (code, [job.name for job in app.jobs()]) == (1, ["mill.count"])
        assert import_beat() == (1, planned.replace("would be imported.", "were imported."))
        for name in ("sunrise", "unreadable", "unfit"):
            assert f"{name} cannot be imported" in planned
        assert "expired is left out" in planned and "done is left out" in planned and "6 of 11" in planned
        assert "0 of 11" in import_beat()[1]
        assert (app.get_job("off").state, app.get_job("clocked").next_run_at) == ("disabled", soon)
        once = app.get_job("once")
        assert once.next_run_at == app.get_job("ours").next_run_at and not once.schedule.next_after(once.next_run_at)

        runs = [app.run_now(name) for name in ("ours", "djangos", "celerys")]
        app.tick()
        assert (Sack.objects.get().label, app.get_run(runs[1]).result) == ("flour", 3)
        with celery.connection_for_read() as connection:
            message = connection.SimpleQueue("reports").get(timeout=10)
        assert (message.headers["task"], message.payload[:2]) == ("reports.send", [[1], {"team": "sales"}])
