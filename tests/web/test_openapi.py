"""Requests generated from the OpenAPI document meet no server error, and get the answers that it describes."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tests.web.shop import served

EXAMPLES = int(os.environ.get("TEST_API_EXAMPLES", "10"))  # for each operation


# PostgreSQL is the strictest about what text and numbers it takes.
@pytest.mark.parametrize(("who", "database"), [("operator", "postgres"), ("user-9", "sqlite")])
def test_generated_requests(shop, web, client, who):
    schema = schemathesis.openapi.from_dict(client.get("/api/v1/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 22
    known = {"name": ["charge", shop.request], "run_id": [shop.failed, shop.refund]}
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    with served(web) as address:
        for operation in operations:
            if who != "operator" and operation.path not in ("/api/v1/jobs", "/api/v1/runs", "/api/v1/status"):
                continue

            @settings(
                max_examples=EXAMPLES,
                deadline=None,
                database=None,
                derandomize=True,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)), st.data())
            def check(case, data):
                # Generated names almost never exist, and those that do lead further.
                for name, value in (case.path_parameters or {}).items():
                    case.path_parameters[name] = data.draw(st.sampled_from([*known.get(name, ()), value]))
                case.call_and_validate(base_url=address, headers={"X-As": who}, checks=checks)

            check()
