from celery import Celery as CeleryApp

from tocsin import Scheduler
from tocsin.actions import Celery

celery = CeleryApp("reports", broker="amqp://rabbit.example.com/")  # your own application
app = Scheduler()

send = Celery(celery, "reports.send", queue="reports")
app.job("0 7 * * mon", name="weekly_report", args={"team": "sales"}, retry=20)(send)
