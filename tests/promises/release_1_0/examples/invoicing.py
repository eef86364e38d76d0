"""Month-end invoicing: list the customers, invoice each, then send one summary.

tocsin run examples/invoicing.py      # then, in another terminal:
tocsin trigger list_customers
"""

from pydantic import BaseModel

from tocsin import Scheduler, Timetable, business_days, current

app = Scheduler(name="invoicing")


class Customer(BaseModel):
    name: str
    hours: int


@app.job(Timetable(business_days("FR", nth=-1), ["18:00"]), tz="Europe/Paris")
def list_customers() -> list[Customer]:
    return [Customer(name="bakery", hours=12), Customer(name="ferry", hours=30), Customer(name="nursery", hours=5)]


@app.task(concurrency=2)
def invoice(customer: Customer) -> int:
    amount = customer.hours * 80
    print(f"invoiced the {customer.name} {amount} EUR for {current().scheduled_for:%B %Y}")
    return amount


@app.task
def summarise(amounts: list[int]) -> str:
    summary = f"{current().scheduled_for:%B %Y}: {len(amounts)} invoices, {sum(amounts)} EUR"
    print(summary)
    return summary


app.pipe(list_customers, map=invoice, then=summarise)
