from django.db import models


class Sack(models.Model):
    label = models.CharField(max_length=50)
