"""The same few histories each time. `python -m tests.histories` tries fresh ones."""

import pytest

from tests.histories.machines import MACHINES, try_histories


@pytest.mark.parametrize("name", MACHINES)
def test_the_guarantees_hold_whatever_happens(name):
    try_histories(name, seed=1, count=10 if name == "queues" else 4, steps=25)
