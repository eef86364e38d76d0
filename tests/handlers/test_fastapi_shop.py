"""The example service, as its README has a user run it."""

import shutil

import httpx2
import pytest

from tests.support import ROOT, free_port, wait_for


@pytest.fixture(autouse=True)
def _copy(tmp_path):
    shutil.copytree(ROOT / "examples/fastapi_shop", tmp_path, dirs_exist_ok=True)


def test_its_own_tests_pass(processes):
    plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_PLUGINS": "anyio.pytest_plugin"}  # the others are slow
    assert processes.python("-m", "pytest", "-W", "error", **plugins).wait(100) == 0


@pytest.mark.parametrize("apart", [False, True])
def test_a_receipt_is_sent_by_the_web_server_or_by_a_worker(processes, apart):
    port = free_port()
    server = processes.python("-m", "uvicorn", "shop.api:api", "--port", port, TOCSIN_WORK=not apart)
    wait_for(lambda: "Uvicorn running" in server.log.read_text(), 100)
    worker = processes.tocsin("run", "shop.tasks") if apart else server
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
        client.post("/customers", json={"email": "a@example.com", "zone": "UTC"}).raise_for_status()
        client.post("/orders", json={"customer_id": 1, "item": "kettle"}, headers={"X-Request-Id": "r1"})
    wait_for(lambda: "ordering: kettle', 'request': 'r1'" in worker.log.read_text(), 100)
    worker.terminate()
    worker.wait(60)
    assert "Traceback" not in worker.log.read_text()
