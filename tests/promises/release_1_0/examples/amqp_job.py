"""A message every night to an existing RabbitMQ queue. Run it with `tocsin run examples/amqp_job.py`."""

import os

from tocsin import Retry, Scheduler
from tocsin.actions import Amqp

app = Scheduler(name="invoices")

broker = os.environ.get("BROKER_URL", "amqp://guest:guest@127.0.0.1:5672/")
publish = Amqp(broker, routing_key=os.environ.get("QUEUE", "invoices"))
app.job("0 1 * * *", name="invoices", args={"currency": "EUR"}, retry=Retry(attempts=20))(publish)

if __name__ == "__main__":
    app.serve()
