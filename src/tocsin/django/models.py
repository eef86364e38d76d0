"""The one model, which has no table: Django ties permissions and the admin's links to models."""

from typing import Any

from django.db import models


class _NoRows(models.Manager[Any]):
    def get_queryset(self) -> "models.QuerySet[Any]":
        """`dumpdata` reads every model."""
        return super().get_queryset().none()


class Dashboard(models.Model):
    id: Any = models.AutoField(primary_key=True)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        verbose_name_plural = "dashboard"
        default_permissions = ()
        permissions = (("view", "Can view jobs and runs"), ("operate", "Can view and change jobs and runs"))
