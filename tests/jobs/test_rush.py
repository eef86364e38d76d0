"""How long a burst may keep bookkeeping waiting. It counts real seconds, so these tests stand in for them."""

from types import SimpleNamespace

import pytest

from tocsin.engine import rush


@pytest.mark.parametrize(("starts_a_second", "seconds"), [(1000, 5), (2000, 30), (50_000, 30)])
def test_an_endless_burst_holds_up_bookkeeping_only_so_long(monkeypatch, starts_a_second, seconds):
    now, burst = 0, rush.Rush()
    monkeypatch.setattr(rush, "time", SimpleNamespace(monotonic=lambda: now))
    for now in range(60):  # noqa: B007
        burst.extend(started=starts_a_second)
        if not burst.is_on:
            break
    assert now == seconds
