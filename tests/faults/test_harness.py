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


def test_without_fencing_the_checker_finds_stale_writes(tmp_path):
    # Not on SQLite, where a process that freezes inside a write lets nobody take its runs.
    # A frozen attempt must wake while its successor is still going, which a series of freezes can miss.
    def violations(seed):
        (folder := tmp_path / str(seed)).mkdir()
        return harness.run("postgres", folder, faults=["freeze"] * 6, seed=seed, sabotage="fencing", patience=0)[1]

    assert any(text.startswith("G5") and "overtaken" in text for seed in range(1, 6) for text in violations(seed))


def test_without_the_job_lock_and_the_cursor_the_checker_finds_occurrences_with_two_runs(tmp_path):
    _, violations = harness.run("postgres", tmp_path, faults=["kill"], seed=1, sabotage="planning", patience=0)
    assert any(text.startswith("G1") and "were started" in text for text in violations), violations
