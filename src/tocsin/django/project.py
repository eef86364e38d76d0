"""The target that `manage.py tocsin` runs. Importing it sets Django up, as a supervised process needs."""

import django
from django.apps import apps

if not apps.ready:
    django.setup()

from tocsin.django.scheduler import app, database

database.raise_faults()

__all__ = ["app"]
