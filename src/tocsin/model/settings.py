"""A scheduler's plain settings, each also a `TOCSIN_*` variable and a key of the config file."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainValidator, ValidationError

from tocsin._util.sizes import DEEPEST, LONGEST_NAME, Sizes
from tocsin._util.times import parse_zone
from tocsin._util.validation import explain
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.model.alerting import read_notify_on
from tocsin.model.fields import LeaseSpan, Span
from tocsin.model.hosts import check_host, system_host
from tocsin.model.policy import RUN_OPTIONS, check_options, read_names
from tocsin.model.queues import Served, read_served

MAX_LABEL = 100


def _split(separator: str | None) -> BeforeValidator:
    return BeforeValidator(
        lambda value: read_names(
            [part.strip() for part in value.split(separator) if part.strip()] if isinstance(value, str) else value
        )
    )


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise BadInput(f"{short_repr(value)} is not a number")
    return value


def _read_defaults(value: object) -> dict[str, Any]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, Mapping):
        raise BadInput('give a dict of options, or as text a JSON object such as {"timeout": "5m"}')
    if "limit_by" in value:
        raise BadInput("limit_by names an argument of one task, so it has no default")
    return dict(check_options(value, "for every task", RUN_OPTIONS))


def _check_web_url(value: object) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", value := str(value).strip(), re.IGNORECASE):
        raise BadInput("give the dashboard's address with no password or query, as in https://example.com/tocsin")
    return value


def _check_mail(value: object) -> str:
    if not re.match(r"mailtos?://", value := str(value).strip(), re.IGNORECASE):
        raise BadInput("give a URL that starts with mailto:// or mailtos://")
    return value


_Host = Annotated[str, AfterValidator(check_host)]
_Label = Annotated[str, AfterValidator(lambda value: Sizes(max_name=MAX_LABEL).name(value, "name"))]
_Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_flag)]


class Settings(BaseModel, frozen=True, defer_build=True):
    store: str = Field(default="sqlite:///tocsin.db", repr=False)
    name: _Label = "default"
    namespace: _Label = "default"
    tz: Annotated[str, BeforeValidator(lambda value: parse_zone(value).key)] = "UTC"
    slots: Annotated[_Count, Field(le=100_000)] = 100
    lease: LeaseSpan = timedelta(seconds=30)
    grace: Span = timedelta(seconds=25)
    retention: Span = timedelta(days=30)
    plan: bool = True
    work: bool = True
    tasks: Annotated[tuple[str, ...], _split(",")] | None = None
    queues: Annotated[Served, PlainValidator(read_served)] | None = None
    host: _Host | None = None
    each_host: bool = False
    defaults: Annotated[dict[str, Any], PlainValidator(_read_defaults)] | None = Field(None, repr=False)
    bus: str | None = Field(default=None, repr=False)
    # Apprise URLs may hold commas, so blanks separate them.
    notify: Annotated[tuple[str, ...], _split(None)] = Field(default=(), repr=False)
    notify_on: Annotated[tuple[str, ...], BeforeValidator(read_notify_on)] | None = None
    web_url: Annotated[str, BeforeValidator(_check_web_url)] | None = None
    mail: Annotated[str, BeforeValidator(_check_mail)] | None = Field(default=None, repr=False)
    enabled: bool = True
    log: bool = True
    max_payload: _Count = Sizes.max_payload
    max_depth: Annotated[_Count, Field(le=DEEPEST)] = Sizes.max_depth
    max_name: Annotated[_Count, Field(le=LONGEST_NAME)] = Sizes.max_name
    max_runs: _Count = Sizes.max_runs

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.max_payload, self.max_depth, self.max_name, self.max_runs)

    @property
    def host_name(self) -> str:
        return self.host or system_host()

    @property
    def given(self) -> dict[str, Any]:
        """What an argument or a variable set, which outranks the file."""
        return {key: getattr(self, key) for key in self.model_fields_set}


def read_settings(values: Mapping[str, Any]) -> Settings:
    """`values` over the environment over the defaults."""
    for key in values.keys() - Settings.model_fields.keys():
        raise BadInput(unknown("setting", key, Settings.model_fields))
    variables = {name.lower(): value for name, value in os.environ.items() if value}
    given = {key: variables[f"tocsin_{key}"] for key in Settings.model_fields if f"tocsin_{key}" in variables}
    try:
        return Settings.model_validate(given | {key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        secret = any(problem["loc"][0] in ("store", "bus") for problem in error.errors())
        raise BadInput(f"bad setting {explain(error, hide_values=secret)}") from None
