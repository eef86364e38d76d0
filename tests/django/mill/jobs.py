from mill.models import Sack
from tocsin.django import Command, app


@app.job("0 2 * * *")
def count():
    return Sack.objects.count()


weigh = app.task(Command("weigh", least=1), retry=1)
