from django.db import models
from django.utils import timezone


class Order(models.Model):
    email = models.EmailField()
    placed_at = models.DateTimeField(default=timezone.now)
    paid = models.BooleanField(default=False)
