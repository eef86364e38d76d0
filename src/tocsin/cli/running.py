"""`tocsin run`."""

import os
import signal
import sys
from collections import Counter
from contextlib import ExitStack, nullcontext
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from tocsin._util.log import log
from tocsin._util.signal_handlers import handling
from tocsin._util.web_token import configured_token, new_token
from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli.announcing import announce_jobs, announce_store
from tocsin.cli.logs import console_log, whole_program
from tocsin.cli.output import say
from tocsin.cli.reloader import Reloader
from tocsin.cli.supervisor import Supervisor, supervised
from tocsin.cli.targets import declared, load, queries, runtime
from tocsin.errors import EXIT_ON_FAILURE, BadInput

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler

MAX_PROCESSES = 256


class Role(StrEnum):
    plan = "plan"
    work = "work"


class LogFormat(StrEnum):
    text = "text"
    json = "json"


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def _setting(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text)


def run(
    context: Context,
    targets: options.Targets = None,
    only: Annotated[Role | None, Option(case_sensitive=False, help="Only plan runs, or only work on them.")] = None,
    tasks: Annotated[list[str] | None, Option(metavar="A,B", help="Work on these tasks only.")] = None,
    queues: Annotated[
        list[str] | None, Option(metavar="A:N,B,*", help="Serve these queues only, each with at most N slots.")
    ] = None,
    processes: Annotated[
        int, Option(min=1, max=MAX_PROCESSES, metavar="N", help="Run this many supervised processes.")
    ] = 1,
    once: Annotated[bool, Option("--once", help="Run what is due now, then exit.")] = False,
    reload: Annotated[bool, Option("--reload", help="Restart when the code changes. For development.")] = False,
    web: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Also serve the dashboard.")] = None,
    notify: Annotated[
        list[str] | None, Option(metavar="URL", help="Send alerts to this Apprise URL or task. Repeatable.")
    ] = None,
    notify_on: Annotated[
        list[str] | None, Option(metavar="EVENT,…|all", help="Send alerts about these events.")
    ] = None,
    web_url: Annotated[
        str | None, _setting("--web-url", "URL", "The dashboard's address, for links in alerts.")
    ] = None,
    mail: Annotated[str | None, _setting("--mail", "URL", "The mailto:// server for a crontab's MAILTO.")] = None,
    log_format: Annotated[
        LogFormat, Option("--log", case_sensitive=False, help="The format of the log.")
    ] = LogFormat.text,
    log_level: Annotated[LogLevel, Option(case_sensitive=False, help="The least level logged.")] = LogLevel.info,
    system: options.System = False,
    tz: options.Zone = None,
    store: options.Store = None,
    namespace: options.Namespace = None,
    name: Annotated[str | None, _setting("--name", "NAME", "The program that the declared jobs belong to.")] = None,
    slots: Annotated[int | None, _setting("--slots", "N", "Handlers at once, in each process.")] = None,
    lease: Annotated[str | None, _setting("--lease", "DURATION", "Silence after which runs are recovered.")] = None,
    grace: Annotated[str | None, _setting("--grace", "DURATION", "How long stopping waits for runs.")] = None,
    retention: Annotated[str | None, _setting("--retention", "DURATION", "How long history is kept.")] = None,
    bus: Annotated[str | None, _setting("--bus", "URL", "Wake workers through this RabbitMQ.")] = None,
    host: Annotated[str | None, _setting("--host", "NAME", "This machine's name in the store.")] = None,
    each_host: Annotated[
        bool, Option("--each-host", help="Give this host its own copy of every job, as NAME@HOST.")
    ] = False,
    defaults: Annotated[str | None, _setting("--defaults", "JSON", "Options for tasks that do not set them.")] = None,
    child: Annotated[int, Option(hidden=True)] = 0,
) -> None:
    """Run the jobs and tasks of the targets until stopped."""
    if once and (web is not None or processes > 1):
        raise BadInput(f"--once exits when the due runs are done, so it takes no {'--web' if web else '--processes'}")
    if reload and (once or processes > 1):
        raise BadInput(f"--reload keeps one process running, so it takes no {'--once' if once else '--processes'}")
    flags: dict[str, Any] = {"store": store, "namespace": namespace, "name": name, "tz": tz, "slots": slots}
    flags |= {"lease": lease, "grace": grace, "retention": retention, "bus": bus, "notify": notify or None}
    flags |= {"tasks": ",".join(tasks) if tasks else None, "queues": ",".join(queues) if queues else None}
    flags |= {"host": host, "each_host": each_host or None, "defaults": defaults}
    flags |= {"notify_on": ",".join(notify_on) if notify_on else None, "web_url": web_url, "mail": mail}
    if only is not None:
        flags |= {"plan": only is Role.plan, "work": only is Role.work}
    if child > 1 and only is None:
        flags["plan"] = False  # so that `run_on_start` and `@reboot` count the family as one start
    supervises = processes > 1 and not child
    _flush_each_line()
    with (
        console_log(as_json=log_format is LogFormat.json, level=log_level) as handler,
        supervised() if child else nullcontext(),
    ):
        if reload and not child:
            _reload(context.meta["arguments"][1:], targets or [], serves_web=web is not None)
            return
        app = load(targets, system=system, dry=supervises, **flags)
        declared(app)  # raises if it cannot be run
        with whole_program(handler):
            if supervises:
                _supervise(app, context.meta["arguments"][1:], processes)
            elif not queries(app).settings.enabled:
                log.warning("nothing was started, because the setting `enabled` (TOCSIN_ENABLED) is false")
            elif once:
                _tick(app)
            else:
                _serve(app, web if child <= 1 else None, leads=child <= 1)


def _flush_each_line() -> None:
    """What handlers print should reach a pipe when they print it, as under Docker or systemd."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)


def _reload(arguments: list[str], targets: list[str], *, serves_web: bool) -> None:
    if serves_web and not configured_token():  # or each restart would sign the browser out
        os.environ["TOCSIN_WEB_TOKEN"] = token = new_token()
        say(f"The dashboard opens with this after its address: /?token={token}")
    Reloader(arguments, targets).serve()


def _supervise(app: "Scheduler", arguments: list[str], processes: int) -> None:
    if runtime(app).backend.store.location.in_memory:
        raise BadInput("--processes needs a store that processes can share, and 'memory' is none")
    raise Exit(Supervisor(arguments, processes).serve())


def _serve(app: "Scheduler", web: str | None, *, leads: bool) -> None:
    from tocsin.scheduler.files import reloading

    if leads:
        announce_store(app)
    with ExitStack() as stack:
        if web is not None:
            from tocsin.cli.web import serving

            stack.enter_context(serving(app, web))
        if leads:
            announce_jobs(app)
        stack.enter_context(reloading(app))
        app.serve()
    if leads:
        log.info("stopped")


def _tick(app: "Scheduler") -> None:
    announce_store(app)
    announce_jobs(app)
    with handling([signal.SIGTERM], signal.default_int_handler):  # unwinding hands the runs back
        states = Counter(run.state for run in app.tick())
    tally = ", ".join(f"{count:,} {state}" for state, count in states.items())
    log.info("%s", f"{counted(states.total(), 'run')}: {tally}" if states else "nothing was due")
    if runtime(app).lifecycle.failed:
        raise Exit(EXIT_ON_FAILURE)
