from django.db import transaction
from django.http import HttpResponse

from mill.models import Sack
from mill.tasks import fill


def order(request):
    Sack.objects.count()
    run = fill.enqueue(request.GET["label"])
    if "fail" in request.GET:
        raise RuntimeError("the request fails")
    assert transaction.get_connection().in_atomic_block
    return HttpResponse(run.id)
