"""A project's own tests, under Django's runner and pytest-django."""

import shutil

import pytest
from sqlalchemy import inspect

from tests.services import engine_for
from tests.support import ROOT


def test_djangos_runner_in_parallel_leaves_the_real_database_alone(project, empty_database, database):
    project.use(empty_database)
    more = ["mill.dashboard_cases"] * (database == "sqlite")
    assert "\nOK" in project.manage("test", "mill.cases", *more, "--parallel", "2")
    assert inspect(engine_for(empty_database)).get_table_names() == []


@pytest.mark.parametrize("database", ["postgres"])
def test_pytest_django_in_parallel(project, empty_database, processes):
    project.use(empty_database)
    run = processes.python("-m", "pytest", "--ds=site_config.settings", "-n2", "mill/cases_for_pytest.py")
    assert run.wait(100) == 0
    assert "5 passed" in run.log.read_text() and "warning" not in run.log.read_text()
    assert inspect(engine_for(empty_database)).get_table_names() == []


def test_import_beat(project):
    project.set('INSTALLED_APPS += ["django_celery_beat"]')
    project.append("site_config/__init__.py", 'from celery import Celery\ncelery = Celery("site", broker="memory://")')
    assert "Ran 2 tests" in project.manage("test", "mill.beat_cases")


def test_the_example(processes, tmp_path):
    shutil.copytree(ROOT / "examples/django_shop", tmp_path, dirs_exist_ok=True)
    run = processes.python("manage.py", "test")
    assert run.wait(100) == 0
    assert "Ran 3 tests" in run.log.read_text() and "no issues" in run.log.read_text()
