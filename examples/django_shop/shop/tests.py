from datetime import UTC, datetime

from django.core import mail
from django.db import transaction
from django.test import TestCase

from shop.models import Order
from shop.tasks import drop_unpaid_orders, send_receipt
from tocsin.django import app
from tocsin.testing import simulate


class ShopTests(TestCase):
    def test_an_order_gets_a_receipt(self):
        self.client.post("/", {"email": "ada@example.com"})
        [run] = app.tick()
        self.assertEqual(run.state, "succeeded")
        self.assertEqual(mail.outbox[0].to, ["ada@example.com"])

    def test_an_order_that_is_rolled_back_gets_none(self):
        with transaction.atomic():
            send_receipt.enqueue(Order.objects.create(email="ada@example.com").pk)
            transaction.set_rollback(True)
        self.assertEqual(app.tick(), [])

    def test_an_unpaid_order_is_dropped_after_a_week(self):
        Order.objects.create(email="ada@example.com", placed_at=datetime(2027, 1, 1, 12, tzinfo=UTC))
        runs = simulate(app, "2d", start="2027-01-07T12:00", jobs=[drop_unpaid_orders])
        self.assertEqual([run.result for run in runs], [0, 1])
