"""What a caller may ask for."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from tocsin._util.times import Duration
from tocsin._util.validation import explain
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.handlers.tasks import AnyTask
from tocsin.model.fields import AnyCase, PositiveSpan, Span
from tocsin.model.policy import read_names

_Count = Annotated[int, Field(ge=0, strict=True)]


class Limits(BaseModel, frozen=True):
    """The tasks that a caller may schedule, and how many jobs, how often and how far ahead."""

    tasks: Annotated[tuple[str, ...], BeforeValidator(read_names)]
    max_jobs: _Count
    max_pending: _Count
    min_period: Span
    max_horizon: Span
    ttl: PositiveSpan | None
    max_args: _Count
    beyond: Annotated[Literal["approval", "deny", "allow"], AnyCase]
    max_churn: Annotated[int, Field(ge=1, strict=True)]

    def __init__(
        self,
        tasks: Iterable[AnyTask | str],
        max_jobs: int = 5,
        max_pending: int = 3,
        min_period: Duration = "5m",
        max_horizon: Duration = "24h",
        ttl: Duration | None = "48h",
        max_args: int = 16384,
        beyond: Literal["approval", "deny", "allow"] = "approval",
        max_churn: int | None = None,
        **others: object,
    ) -> None:
        if max_churn is None:  # enough to remove every job at once, and go on
            max_churn = 100 + (max(max_jobs, 0) if type(max_jobs) is int else 0)
        given = {key: value for key, value in locals().items() if key in Limits.model_fields}
        for key in others:
            raise BadInput(unknown("limit", key, given))
        try:
            super().__init__(**given)
        except ValidationError as error:
            raise BadInput(f"bad limits: {explain(error)}") from None


def named_limits(name: str, tables: Mapping[str, Any]) -> Limits:
    """From the `[limits.NAME]` tables of a config file."""
    if name not in tables:
        raise BadInput(f"{unknown('limits', name, tables)} (they are [limits.NAME] tables in the config file)")
    table = tables[name]
    try:
        if not isinstance(table, Mapping) or "tasks" not in table:
            raise BadInput('list the tasks that a caller may schedule, as in tasks = ["remind"]')
        return Limits(**table)
    except BadInput as error:
        raise BadInput(f"limits {short_repr(name)}: {error}") from None
