"""What a command printed, as the alert `run.output` and as cron's mail. Neither is folded."""

from dataclasses import asdict, replace

from tocsin.model.alerting import MAILER
from tocsin.model.policy import Policy
from tocsin.model.rows import RunRow, dumps, new_run
from tocsin.ops import alerts
from tocsin.ops.unit_of_work import PendingEvent, UnitOfWork


def raise_for(work: UnitOfWork, run: RunRow, policy: Policy, output: str) -> None:
    if policy.notify_on:
        alerts.raise_alerts(work, [PendingEvent("run.output", run.job, run)])
    if policy.mailto:
        alert = replace(alerts.describe(work, "run.output", run, run.job or run.task), output=output)
        args, mailer = dumps({"alert": asdict(alert), "to": policy.mailto}), work.policy(MAILER, None)
        mail = work.add_run(new_run(MAILER, "enqueued", args, mailer.priority, mailer.queue, work.now, work.now))
        mail.note(alert=True)
