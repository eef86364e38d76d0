"""A new project from `startproject`, with the application in `mill/`.

With TEST_DJANGO_FULL=1 there are over 1,000 runs, on each way of keeping connections, and three web servers.
"""

import shutil
from importlib.util import find_spec
from pathlib import Path

import django
import pytest
from django.core.management import call_command
from sqlalchemy import make_url

from tests.services import absent

SETTINGS = """
INSTALLED_APPS += ["tocsin.django", "mill"{backport}]
TIME_ZONE = "Europe/Berlin"
TASKS = {{"default": {{"BACKEND": "tocsin.django.TaskBackend", "QUEUES": ["default", "mail"]}}}}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
URLS = """
from django.urls import include
from mill import views
urlpatterns += [path("ops/tocsin/", include("tocsin.django.urls")), path("order", views.order)]
"""


def as_django(url, **more):
    """An entry of DATABASES."""
    url = make_url(url)
    if url.drivername == "mysql" and not find_spec("MySQLdb"):
        absent("mysqlclient is not installed")
    entry = {"NAME": url.database, "ATOMIC_REQUESTS": True}
    if url.drivername == "sqlite":
        return entry | {"ENGINE": "django.db.backends.sqlite3", "OPTIONS": {"transaction_mode": "IMMEDIATE"}} | more
    entry |= {"USER": url.username, "PASSWORD": url.password or "", "HOST": url.host, "PORT": url.port}
    return entry | {"ENGINE": f"django.db.backends.{url.drivername}"} | more


class Project:
    def __init__(self, folder, processes):
        self.folder, self.processes = folder, processes
        call_command("startproject", "site_config", folder)
        shutil.copytree(Path(__file__).with_name("mill"), folder / "mill")
        self.append("site_config/settings.py", SETTINGS.format(backport=', "django_tasks"' * (django.VERSION < (6,))))
        self.append("site_config/urls.py", URLS)
        self.use(f"sqlite:///{folder}/db.sqlite3")

    def append(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(text + "\n")

    def set(self, text):
        self.append("site_config/settings.py", text)

    def use(self, url, alias="default", **more):
        self.set(f"DATABASES[{alias!r}] = {as_django(url, **more)!r}")

    def start(self, *arguments, **variables):
        return self.processes.python("manage.py", *arguments, **variables)

    def manage(self, *arguments, code=0, **variables):
        """What it printed."""
        process = self.start(*arguments, **variables)
        assert process.wait(900) == code, process.log.read_text()
        return process.log.read_text()


@pytest.fixture
def project(tmp_path, processes):
    return Project(tmp_path, processes)
