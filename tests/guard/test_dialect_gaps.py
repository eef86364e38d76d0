import pytest

from tocsin import Limits, Refused
from tocsin._util.sizes import Sizes
from tocsin.guard.requests import read_request


@pytest.mark.parametrize(
    "text", ["0,H 9 * * *", "H/30 9 * * *", "rate(59 minutes)", "cron(0,59 9 ? * 2 *)", "TZ=UTC */30 0 9 * * * 2099"]
)
def test_no_dialect_gets_round_min_period(text):
    limits, sizes = Limits(tasks=["remind"], min_period="1h"), Sizes(max_payload=1000, max_depth=10, max_name=100)
    with pytest.raises(Refused, match="min_period is 1 hour"):
        read_request({"task": "remind", "schedule": {"cron": text}}, limits, sizes, {})
