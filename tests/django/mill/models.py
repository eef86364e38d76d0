from django.db import models
from django.db.backends.signals import connection_created
from django.dispatch import receiver


@receiver(connection_created)
def note_session(connection, **_):
    """So that a test can tell the ORM's connections from Tocsin's own."""
    if connection.vendor != "sqlite":
        raw = connection.connection
        with open("sessions", "a") as file:  # noqa: PTH123
            print(raw.thread_id() if connection.vendor == "mysql" else raw.info.backend_pid, file=file)


class Sack(models.Model):
    label = models.CharField(max_length=50)
