from django.forms import modelform_factory
from django.shortcuts import redirect, render

from shop.models import Order
from shop.tasks import send_receipt

OrderForm = modelform_factory(Order, fields=["email"])


def order(request):
    form = OrderForm(request.POST or None)
    if not form.is_valid():
        return render(request, "order.html", {"form": form})
    # The request is one transaction, so the order and its run are stored together or not at all.
    send_receipt.enqueue(form.save().pk)
    return redirect("/")
