"""An agent that may set reminders: one-shots at once, and recurring ones once a person approves.

tocsin run examples/agent_reminders.py     # runs the reminders. Give an MCP client this command:
tocsin mcp examples/agent_reminders.py --principal ada --limits assistant --context '{"chat": 7}' --tz Europe/Paris
tocsin jobs --state pending_approval
tocsin approve NAME
"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from tocsin import Alert, Job, Pause, Run, Scheduler, current

SUSPENDED: set[str] = set()  # stands for your table of accounts


def check_account(job: Job | None, run: Run) -> Pause | None:
    """Asked before every attempt, since an account can change long after its job was made."""
    if current().principal in SUSPENDED:
        return Pause("the account is suspended")
    return None


app = Scheduler(
    name="reminders", config=Path(__file__).with_suffix(".toml"), authorize_run=check_account, notify=["tell_operator"]
)


@app.task
def remind(note: Annotated[str, Field(max_length=500, examples=["Call the dentist"])]) -> str:
    """Send the user a reminder in this chat."""
    run = current()  # the host set these two, so the model cannot choose who gets the note
    message = f"to {run.principal} in chat {run.context['chat']}: {note}"
    print(repr(message))  # a model wrote it, so it may hold terminal escapes
    return message


@app.task
def tell_operator(alert: Alert) -> None:
    print(alert.text)
