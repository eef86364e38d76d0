"""Schedules that release 1.0 cannot read wait for the end of the upgrade. The others are stored in its words."""

import pytest
from typer.testing import CliRunner

from tocsin import AnyOf, Conflict, Cron, OnCalendar, Recurrence, Timetable, Window, business_days
from tocsin.cli import cli

NEW = [
    {"schedule": Recurrence("FREQ=DAILY")},
    {"schedule": OnCalendar("daily")},
    {"schedule": AnyOf("@daily")},
    {"schedule": Cron("0 0 0 * * * *")},
    {"schedule": Cron("0 0 12 ? * 2", dialect="quartz")},
    {"schedule": Timetable(business_days("DE-Augsburg"), "09:00")},
    {"schedule": "@daily", "blackout": Window("@weekly", "1h")},
]
RESPELT = ["H H * * *", "CRON_TZ=Asia/Tokyo 0 9 * * *", "rate(5 minutes)", Timetable(business_days("US-Ohio"), "09:00")]


@pytest.mark.parametrize("database", ["sqlite"])
def test_new_schedules_wait_for_the_finish(old, empty_database, make_app):
    program = "from tocsin import Scheduler\napp = Scheduler()\napp.task(name='work')(lambda: None)\n"
    old.run("app.add_job('0', 'work', '@daily')", program)
    client = make_app(empty_database)
    for job in NEW:
        with pytest.raises(Conflict, match="tocsin migrate --finish"):
            client.add_job("new", "work", **job)
    for number, schedule in enumerate(RESPELT):
        client.add_job(str(number), "work", schedule)
    described = [job.schedule.describe() for job in client.jobs()]
    assert old.run("print([job.schedule.describe() for job in app.jobs()])", program).strip() == str(described)

    assert CliRunner().invoke(cli, ["migrate", "--store", empty_database, "--finish"]).exit_code == 0
    assert all(client.add_job("new", "work", **job).next_run_at for job in NEW)
