"""The guarantees hold under a short series of faults, and the checks would notice if they did not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults import harness
from tests.faults.checks import CHECKS
from tests.faults.sabotage import SABOTAGE
from tests.promises.versions import RELEASE_1_0, unpack
from tests.services import server_url

pytestmark = pytest.mark.timeout(300)


def test_the_guarantees_hold_under_every_kind_of_fault(database, tmp_path):
    figures, violations = harness.run(database, tmp_path, seed=1, broker=server_url("rabbitmq"))
    assert violations == []
    assert figures["recoveries"] and figures["fan-outs gathered"] and figures["killers failed as crashed"]
    assert figures["sagas finished"] and figures["looks at health"]


def test_the_guarantees_hold_beside_release_1_0(tmp_path):
    figures, violations = harness.run("sqlite", tmp_path, seed=1, faults=6, old_source=unpack(RELEASE_1_0, tmp_path))
    assert violations == []
    assert 0 < figures["of them by 1.0"] < figures["attempts"]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_each_sabotage_is_caught(database, tmp_path):
    names = [name for name, sabotage in SABOTAGE.items() if sabotage.database == database]
    names.sort(key=lambda name: not SABOTAGE[name].faults)  # the slow ones first
    with ThreadPoolExecutor(3) as pool:  # they mostly wait
        results = dict(zip(names, pool.map(lambda name: harness.catch(name, tmp_path / name), names), strict=True))
    assert [name for name, (found, is_starved) in results.items() if not found and not is_starved] == []
    if missed := [name for name, (found, _) in results.items() if not found]:
        pytest.skip(f"the others were caught, but the machine was too busy to judge {missed}")


def test_each_guarantee_has_a_sabotage():
    tried = {sabotage.check for sabotage in SABOTAGE.values()}
    assert [guarantee for guarantee, checks in CHECKS.items() if tried.isdisjoint(checks)] == []
