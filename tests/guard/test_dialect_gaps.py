import pytest

from tocsin import Refused


@pytest.mark.parametrize(
    "text", ["0,H 9 * * *", "H/30 9 * * *", "rate(59 minutes)", "cron(0,59 9 ? * 2 *)", "TZ=UTC */30 0 9 * * * 2099"]
)
def test_no_dialect_gets_round_min_period(memory, hire, text):
    with pytest.raises(Refused, match="min_period is 1 hour"):
        hire(memory, min_period="1h").create_job("remind", {"cron": text})
