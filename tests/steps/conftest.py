import pytest


@pytest.fixture
def local(make_app, clock, tmp_path):
    """On SQLite alone, for what needs no other database."""
    return make_app(f"sqlite:///{tmp_path}/local.db", clock=clock, grace="2s")
