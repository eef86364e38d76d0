"""`tocsin send`, and the steps in `tocsin show`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tocsin.cli import options
from tocsin.cli.options import who
from tocsin.cli.output import say, say_json, say_table, state, when
from tocsin.cli.values import Document, read_values
from tocsin.errors import BadInput

if TYPE_CHECKING:
    from tocsin.model.steps import Step
    from tocsin.scheduler import Scheduler

LISTED_STEPS = 100
LONGEST_RESULT = 60


def send(
    app: "Scheduler",
    topic: Annotated[str, Argument(metavar="TOPIC", help="As the run gives it to current().receive.")],
    parts: Annotated[
        list[str] | None, Argument(metavar="[VALUE | NAME=VALUE...]", help="Each value is JSON, or text.")
    ] = None,
    document: Document = None,
    key: Annotated[str | None, Option(metavar="TEXT", help="Send nothing if the topic has had this key.")] = None,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Send a message to one run that waits for it, or will."""
    is_sent = app.send(topic, _read_message(parts or [], document), key, actor=who(actor))
    if as_json:
        say_json({"sent": is_sent})
    else:
        say(f"Sent a message on {topic}." if is_sent else f"Sent nothing: {topic} has had a message with that key.")


def _read_message(parts: list[str], document: str | None) -> object:
    if document is None and len(parts) == 1:
        try:
            return json.loads(parts[0], parse_constant=str)
        except (ValueError, RecursionError) as error:
            if parts[0].lstrip().startswith(("{", "[", '"')):
                raise BadInput(f"the message is bad JSON: {error}") from None
            if "=" not in parts[0]:
                return parts[0]
    return read_values(parts, document, {}) if parts or document is not None else None


def say_steps(steps: Sequence["Step"], zone: str) -> None:
    """Of many, the latest and those that have not succeeded."""
    listed = [step for step in steps[:-LISTED_STEPS] if step.state != "succeeded"] + [*steps[-LISTED_STEPS:]]
    say("\nSteps:" if len(listed) == len(steps) else f"\nSteps ({len(listed):,} of {len(steps):,}; --json gives all):")
    say_table(
        ["POSITION", "STEP", "STATE", "ATTEMPTS", "STARTED", "ENDED", "OUTCOME"],
        (
            [
                str(step.position),
                step.name if step.key is None else f"{step.name} ({step.key})",
                state(step.state),
                str(step.attempts) if step.kind == "step" else None,
                when(step.started_at, zone),
                when(step.finished_at, zone),
                _outcome(step),
            ]
            for step in listed
        ),
    )


def _outcome(step: "Step") -> str | None:
    if step.state != "succeeded":
        return "; ".join(filter(None, [step.waits_for and f"waits for {step.waits_for}", step.reason]))
    text = json.dumps(step.result, ensure_ascii=False)
    return None if step.result is None else text if len(text) <= LONGEST_RESULT else f"{text[:LONGEST_RESULT]}…"
