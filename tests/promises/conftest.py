import pytest

from tests.promises.versions import CURRENT, RELEASE_1_0, Version, unpack


@pytest.fixture(scope="session")
def source_1_0(tmp_path_factory):
    return unpack(RELEASE_1_0, tmp_path_factory.mktemp("release_1_0"))


@pytest.fixture
def old(source_1_0, empty_database, processes):
    """Release 1.0. Use it before `new`: it can share only a store that it created."""
    return Version("old", source_1_0, empty_database, processes)


@pytest.fixture
def new(empty_database, processes):
    """The current code, on the same database as `old`."""
    return Version("new", CURRENT, empty_database, processes)
