"""`tocsin mcp`."""

import asyncio
import json
import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Option

from tocsin.cli.logs import console_log
from tocsin.cli.options import Namespace, Store, Targets
from tocsin.cli.targets import load
from tocsin.errors import BadInput, short_repr


def mcp(
    principal: Annotated[str, Option("--principal", metavar="NAME", help="Whose jobs these are.")],
    limits: Annotated[str, Option("--limits", metavar="NAME", help="A [limits.NAME] table of the config file.")],
    targets: Targets = None,
    context: Annotated[
        str | None, Option("--context", metavar="JSON", help="What handlers get as current().context.")
    ] = None,
    tz: Annotated[str | None, Option("--tz", metavar="ZONE", help="The principal's time zone.")] = None,
    store: Store = None,
    namespace: Namespace = None,
) -> None:
    """Serve one principal's scheduling tools to an MCP client, over stdio. `tocsin run` runs the jobs."""
    try:
        facts = None if context is None else json.loads(context)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"bad --context {short_repr(context)}: it is not JSON ({error})") from None
    with console_log(as_json=False, level="info"):
        # Standard output carries the protocol alone, whatever the target prints while it is imported.
        with redirect_stdout(sys.stderr):
            caller = load(targets, store=store, namespace=namespace).caller(
                principal, limits=limits, context=facts, tz=tz
            )
            caller.status()  # a store that cannot be used is reported now, to the person who set this up
        from tocsin.mcp import serve_stdio

        asyncio.run(serve_stdio(caller))
