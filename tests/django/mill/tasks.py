import asyncio
import os
import time
from contextlib import nullcontext, suppress

import django
from django.db import connection, transaction

from mill.models import Sack
from tocsin import Depends, current, step
from tocsin.django import app

if django.VERSION < (6,):
    from django_tasks import task
else:
    from django.tasks import task


@app.task
def fill(label: str):
    with transaction.atomic():
        Sack.objects.filter(label="none").exists()
        Sack.objects.create(label=label)
    return os.getpid()


@app.task
async def fill_async(label: str):
    await Sack.objects.acreate(label=label)


@app.task(process="reuse", concurrency=2)
def fill_in_child(label: str):
    return fill(label)


@app.task
def pass_on(label: str, regret: bool):
    with transaction.atomic():
        fill.enqueue(label)
        current().progress(1, 2)
        transaction.set_rollback(regret)


@app.task(retry=1)
def save(inside: bool):
    with transaction.atomic():
        if inside:
            current().save(1)
    with current().transaction():
        current().save(2)


@step
def fill_step(label: str) -> int:
    return Sack.objects.create(label=label).pk


@app.task
def in_steps(inside: bool):
    with transaction.atomic() if inside else nullcontext():
        return fill_step("step")


@app.task(retry=1)
def through_a_broken_connection():
    fill_step("before")
    end_session = {"postgresql": "SELECT pg_terminate_backend(pg_backend_pid())", "mysql": "KILL CONNECTION_ID()"}
    with suppress(connection.Database.Error):  # behind Django's back, as an outage would
        connection.connection.cursor().execute(end_session[connection.vendor])
    return fill_step("after")


def sacks():
    return Sack.objects.count()


@app.task
async def in_steps_async(before: int = Depends(sacks)):
    await fill_step.aio("awaited step")
    return before


@step(retry=1)
@transaction.atomic
def fill_slowly(label: str) -> None:
    Sack.objects.create(label=label)
    time.sleep(0.05)  # so that the two would overlap
    if label == "torn":
        raise ValueError(label)


@app.task
async def in_steps_at_once():
    await asyncio.gather(*map(fill_slowly.aio, ["torn", "first", "second"]), return_exceptions=True)


@task
def add(a, b=0):
    return a + b


@task(priority=5, queue_name="mail")
async def label_async(label):
    return (await Sack.objects.acreate(label=label)).label, 1


@task(takes_context=True)
def introspect(context, sleeps=False):
    if sleeps:
        current().sleep("1m")
    return [context.attempt, context.task_result.id, context.task_result.status]


@task
def stumble(how):
    if how == "value":
        return {1j}
    try:
        raise KeyError("first")
    except KeyError as error:
        if how == "group":
            raise ExceptionGroup("several", [error]) from None
        raise Sack.DoesNotExist("two\nlines: ValueError") from error
