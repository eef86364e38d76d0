"""`tocsin migrate`."""

from typing import Annotated

from typer import Option

from tocsin.cli import options
from tocsin.cli.output import progress, say
from tocsin.cli.targets import for_store, runtime
from tocsin.errors import BadInput, StoreError

UNFINISHED = "Tocsin 1.0 can still use it. Once none is running, `tocsin migrate --finish` allows every feature of 1.1."


def migrate(
    sql: Annotated[bool, Option("--sql", help="Print the statements, and change nothing.")] = False,
    finish: Annotated[bool, Option("--finish", help="Shut Tocsin 1.0 out, which allows every feature of 1.1.")] = False,
    store: options.Store = None,
    target: options.AppTarget = None,
) -> None:
    """Create the store's tables, or bring them up to date."""
    from tocsin.ops import upgrading

    if sql and finish:
        raise BadInput("--finish first checks that no 1.0 instance is live, so it takes no --sql")
    app = for_store(store, None, target)
    runtime(app).configuration.creates_store = not sql
    database = runtime(app).backend.store
    if sql:
        try:
            script = database.pending_sql(database.format())
        except StoreError as error:
            say(f"Warning: these are the statements for an empty database, because {error}", err=True)
            script = database.pending_sql(0)
        say(script.rstrip() or "-- The store is up to date.")
        return
    with progress("Migrating"):
        before = database.format()
        database.open()
        after = database.format()
    change = "is up to date, at" if before == after else "was upgraded to" if before else "was created, at"
    say(f"The store {database.location.name} {change} format {after}.")
    if finish:
        is_news = database.write(upgrading.finish)
        say("The upgrade is finished: Tocsin 1.0 now refuses this store." if is_news else "Nothing was left to finish.")
    elif not database.read(upgrading.is_finished):
        say(UNFINISHED)
