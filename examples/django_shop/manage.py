"""A small shop. To try it:

python manage.py migrate
python manage.py createsuperuser
python manage.py runserver        # the shop is at /, and the dashboard at /tocsin/
python manage.py tocsin run       # in a second terminal
python manage.py test
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    execute_from_command_line(sys.argv)
