# jobs.py
from tocsin import Every, Retry, Scheduler, current

app = Scheduler()  # the store is TOCSIN_STORE, else sqlite:///tocsin.db


@app.task(retry=Retry(attempts=5), timeout="30s")
def send_email(to: str, subject: str = "Hello") -> None:
    print(f"sending {subject!r} to {to}")


@app.job("0 2 * * *", tz="Europe/Paris")
def reconcile() -> None:
    send_email.enqueue(to="ada@example.com", subject=f"Books closed on {current().scheduled_for:%d %B}")


@app.job(Every("5m"), run_on_start=True)
async def refresh_rates() -> None:
    print("rates refreshed")
