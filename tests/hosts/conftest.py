import pytest

from tocsin import current


@pytest.fixture
def on(store, make_app, clock):
    """Makes the program as one host has it, with an hourly job of each of these names."""

    def make(host, *names, each_host=True, options=None, **settings):
        app = make_app(clock=clock, host=host, each_host=each_host, **{"lease": "30d"} | settings)
        app.task(lambda: current().job, name="work", **options or {})
        for name in names:
            app.declare(name, "work", "@hourly")
        return app

    return make
