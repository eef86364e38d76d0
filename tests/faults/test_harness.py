"""The guarantees hold under a short series of faults, and the checker would notice if they did not."""

import pytest

from tests.faults import harness
from tests.services import server_url


@pytest.mark.timeout(300)
def test_the_guarantees_hold_under_every_kind_of_fault(database, tmp_path):
    options = {"faults": 12, "seed": 1, "broker": server_url("rabbitmq")}
    figures, violations = harness.run(database, tmp_path, timed=False, **options)  # the machine may be busy
    assert violations == []
    assert figures["attempts"] > figures["faults"] and figures["fan-outs gathered"]


def violations_after(sabotage, faults, tmp_path):
    """Broken code still needs a race to go wrong, and one short series of faults can miss it."""
    for seed in range(1, 6):
        (folder := tmp_path / str(seed)).mkdir()
        yield from harness.run("postgres", folder, faults=faults, seed=seed, sabotage=sabotage, patience=0)[1]


def test_without_fencing_the_checker_finds_stale_writes(tmp_path):
    # Not on SQLite, where a process that freezes inside a write lets nobody take its runs.
    violations = violations_after("fencing", ["freeze"] * 6, tmp_path)
    assert any(text.startswith("G5") and "overtaken" in text for text in violations)


def test_without_the_job_lock_and_the_cursor_the_checker_finds_occurrences_with_two_runs(tmp_path):
    violations = violations_after("planning", ["kill"] * 3, tmp_path)
    assert any(text.startswith("G1") and "were started" in text for text in violations)
