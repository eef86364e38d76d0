import gc
import logging
import os
import uuid
from contextlib import ExitStack

import pytest

from tests import shortcuts
from tests.services import engine_for, fresh_database
from tests.support import ROOT, START, Processes, python_path
from tocsin import Scheduler
from tocsin.testing import ManualClock

DATABASES = ["sqlite", "postgres", "mysql"]
LONG = (
    "tests/faults/test_harness.py",
    "tests/hosts/test_fleet.py",
    "tests/steps/test_crashes.py",
    "tests/promises/test_mixed_versions.py",
    "tests/web/test_browser",
    "tests/web/test_openapi.py",
)


def pytest_collection_modifyitems(items):
    """One that began last would leave the other workers idle."""
    items.sort(key=lambda item: not item.nodeid.startswith(LONG))


def pytest_collection_finish():
    shortcuts.share_compiled_statements()
    shortcuts.share_default_tls_context()
    os.environ["PYTHONPATH"] = python_path(ROOT / "tests/startup")
    gc.freeze()  # or the collector would walk through every library again and again
    gc.set_threshold(10_000, 3, 3)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker of xdist cannot send a log with half a surrogate pair in it, and would end the whole session."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def _shortcuts(request, monkeypatch):
    shortcuts.build_commands_once(monkeypatch)
    if "empty_database" not in request.fixturenames:
        shortcuts.copy_new_stores(monkeypatch)


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TOCSIN_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    yield
    logging.getLogger("tocsin").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def _shared_databases(tmp_path_factory):
    with ExitStack() as stack:
        urls = {}

        def url_of(kind):
            if kind not in urls:
                urls[kind] = stack.enter_context(fresh_database(kind, tmp_path_factory.mktemp("store")))
            return urls[kind]

        yield url_of


@pytest.fixture(params=DATABASES)
def database(request):
    """Runs the test on each kind of database. Narrow it with `@pytest.mark.parametrize("database", […])`."""
    return request.param


@pytest.fixture
def store(database, _shared_databases, monkeypatch, tmp_path):
    """The URL of a store in which this test has a namespace to itself.

    TOCSIN_STORE and TOCSIN_NAMESPACE name both, so `Scheduler()` finds them here and in child processes.
    """
    url = f"sqlite:///{tmp_path}/store.db" if database == "sqlite" else _shared_databases(database)
    monkeypatch.setenv("TOCSIN_STORE", url)
    monkeypatch.setenv("TOCSIN_NAMESPACE", uuid.uuid4().hex)
    return url


@pytest.fixture
def empty_database(database, tmp_path):
    """The URL of a database with no tables at all. A test that uses it runs the real migrations."""
    with fresh_database(database, tmp_path) as url:
        yield url


@pytest.fixture
def engine(store):
    """An application's own engine on the store's database."""
    return engine_for(store)


@pytest.fixture
def clock():
    return ManualClock(START)


@pytest.fixture
def make_app():
    """Makes schedulers as `Scheduler` does, and stops them after the test."""
    apps = []

    def make(*arguments, **settings):
        apps.append(Scheduler(*arguments, **settings))
        return apps[-1]

    yield make
    for app in apps:
        app.stop()
        app._backend.close()  # the servers allow few connections, and collection may be long in coming


@pytest.fixture
def app(store, make_app, clock):
    """A scheduler on each database, with the manual clock."""
    return make_app(clock=clock, grace="2s")


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.close()
