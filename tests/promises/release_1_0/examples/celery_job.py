"""Tocsin in place of `celery beat`. In this folder:

celery -A celery_job:celery worker
tocsin run celery_job.py
"""

import os

from celery import Celery as CeleryApp

from tocsin import Retry, Scheduler
from tocsin.actions import Celery

celery = CeleryApp("reports", broker=os.environ.get("BROKER_URL", "amqp://guest:guest@127.0.0.1:5672/"))
celery.conf.task_default_queue = os.environ.get("QUEUE", "reports")


@celery.task(name="reports.send", bind=True)
def send_report(self, team: str) -> None:
    print(f"report for {team}: task {self.request.id}, run {self.request.tocsin_run_id}")


app = Scheduler(name="reports")

send = Celery(celery, "reports.send")
app.job("0 7 * * mon", name="weekly_report", args={"team": "sales"}, retry=Retry(attempts=20))(send)

if __name__ == "__main__":
    app.serve()
