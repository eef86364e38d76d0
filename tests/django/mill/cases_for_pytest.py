import pytest

from mill.models import Sack
from mill.tasks import fill
from tocsin.django import app


@pytest.mark.parametrize("again", range(2))
@pytest.mark.parametrize(
    "commits", [pytest.param(each, marks=pytest.mark.django_db(transaction=each)) for each in (False, True)]
)
def test_a_job(commits, again):
    assert app.runs(task=fill) == []
    fill.enqueue("flour")
    app.tick()
    assert Sack.objects.get().label == "flour"


def test_no_database_no_store():
    with pytest.raises(RuntimeError, match="Database access not allowed"):
        fill.enqueue("real")
