from django.core.management import BaseCommand, CommandError
from mill.models import Sack


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("--least", type=int, default=0)

    def handle(self, least, **options):
        self.stdout.write(f"{Sack.objects.count()} sacks")
        if Sack.objects.count() < least:
            raise CommandError("too few", returncode=3)
