import os
import tempfile

import pytest

# Before the shop is imported, since that makes its engine.
folder = tempfile.TemporaryDirectory()
os.environ["SHOP_DATABASE"] = f"sqlite+aiosqlite:///{folder.name}/shop.db"


def pytest_unconfigure():
    folder.cleanup()


@pytest.fixture
def anyio_backend():
    return "asyncio"
