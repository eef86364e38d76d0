from datetime import timedelta

from django.core.mail import send_mail

from shop.models import Order
from tocsin import current
from tocsin.django import Command, app


@app.task(queue="mail", retry=5)
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    send_mail(f"Order {order.pk}", "Thank you.", None, [order.email])


@app.job("0 2 * * *")
def drop_unpaid_orders() -> int:
    week_ago = current().scheduled_for - timedelta(days=7)
    count, _ = Order.objects.filter(paid=False, placed_at__lt=week_ago).delete()
    return count


app.job("0 3 * * *")(Command("clearsessions"))
