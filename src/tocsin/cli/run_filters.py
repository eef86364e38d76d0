"""The flags that choose runs, for `tocsin runs`, `retry` and `cancel`."""

from typing import Annotated

from typer import Option

Job = Annotated[str | None, Option("--job", metavar="NAME", help="Only this job's.")]
Task = Annotated[str | None, Option("--task", metavar="NAME", help="Only this task's.")]
State = Annotated[str | None, Option("--state", metavar="STATE", help="Only those in this state.")]
Queue = Annotated[str | None, Option("--queue", metavar="NAME", help="Only those in this queue.")]
Tag = Annotated[str | None, Option("--tag", metavar="TEXT", help="Only those with this tag.")]
Key = Annotated[str | None, Option("--key", metavar="TEXT", help="Only those with this key.")]
Host = Annotated[str | None, Option("--host", metavar="NAME", help="Only those that started on this host.")]
Since = Annotated[
    str | None, Option("--since", metavar="T|DURATION", help="Only those enqueued since this time, or this long ago.")
]
Until = Annotated[str | None, Option("--until", metavar="T|DURATION", help="Likewise, only those enqueued up to then.")]
Search = Annotated[
    str | None, Option("--search", metavar="TEXT", help="A part of the job's or task's name, or of the reason.")
]
Parent = Annotated[int | None, Option("--parent", metavar="RUN_ID", help="Only this run's children.")]
