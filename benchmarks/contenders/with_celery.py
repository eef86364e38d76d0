"""Celery."""

from benchmarks.contenders import cpu_of


def first_import(_url):
    return cpu_of("from celery import Celery; app = Celery()")
