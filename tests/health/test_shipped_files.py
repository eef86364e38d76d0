"""The rules for Prometheus, the dashboard for Grafana and the troubleshooting page fit the code."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.services import program
from tests.support import ROOT
from tocsin.model.findings import PROBLEMS, WARNINGS
from tocsin.ops.monitoring import WATCHED

FOLDER = ROOT / "examples" / "monitoring"


def promtool(*arguments):
    result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, timeout=100, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_fire_when_they_should():
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_the_dashboards_queries_are_valid():
    panels = json.loads((FOLDER / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    Path("queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", "queries.yml")


@pytest.mark.parametrize("file", ["alerts.yml", "grafana.json"])
def test_only_metrics_that_exist_are_used(make, operator, file):
    served = set(re.findall(r"# TYPE (\w+)", operator(make()).get("/metrics").text))
    assert set() < set(re.findall(r"tocsin_\w+", (FOLDER / file).read_text())) <= served


def test_the_manual_explains_every_code_at_its_level():
    page = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
    _, problems, warnings, told, _ = page.split("\n## ")
    for section, codes in ((problems, PROBLEMS), (warnings, WARNINGS)):
        assert set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE)))) == set(codes)
    assert set(re.findall(r"`(\w+)`", told)) == set(WATCHED)
