"""The entries of `health().problems` and `health().warnings`. `docs/troubleshooting.md` explains each code."""

from typing import Self

from pydantic_core import core_schema

PROBLEMS = (
    "store_unreachable",
    "store_silent",
    "no_instance",
    "no_worker",
    "no_planner",
    "service_failing",
    "service_stuck",
    "slots_stuck",
    "loop_stopped",
    "cannot_start_handlers",
    "job_overdue",
    "job_late",
    "job_parked",
    "clock_set_back",
    "alert_undelivered",
)
WARNINGS = (
    "instance_gone",
    "all_paused",
    "store_paused",
    "queue_paused",
    "task_paused",
    "host_paused",
    "job_paused",
    "override_invalid",
    "job_overridden",
    "job_failing",
    "job_retrying",
    "job_skipping",
    "run_failed",
    "run_dropped",
    "run_slow",
    "run_hung",
    "backlog_old",
    "declarations_differ",
    "job_retired",
    "bad_declaration",
    "ping_failed",
)
# Programs may compare these sentences as a whole, so the fronts add what to do.
_ADVICE = {
    "no_instance": "nothing runs until one is started, as with `tocsin run`",
    "job_overdue": "a run has not started five minutes after it was due, and `tocsin runs --state pending` lists it",
}


class Finding(str):
    """A sentence for people, with a stable `code` for programs, and the `subject` that it is about, if any."""

    code: str
    subject: str | None

    def __new__(cls, text: str, code: str = "", subject: str | None = None) -> Self:
        finding = super().__new__(cls, text)
        finding.code, finding.subject = code, subject
        return finding

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, _handler: object) -> core_schema.CoreSchema:
        return core_schema.str_schema()


def is_problem(finding: Finding) -> bool:
    """Else it is a warning, as is any code that only a later release knows."""
    return finding.code in PROBLEMS


def with_advice(finding: Finding) -> str:
    return f"{finding}: {_ADVICE[finding.code]}" if finding.code in _ADVICE else finding
