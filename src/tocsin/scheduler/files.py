"""Files as targets of the command line: running, checking and reloading them."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from tocsin._util.log import log
from tocsin._util.signal_handlers import handling
from tocsin._util.sizes import one_line
from tocsin.config.folder import crontab_source
from tocsin.config.sources import Source, Stamp
from tocsin.errors import TocsinError, summary
from tocsin.model.settings import MAX_LABEL
from tocsin.scheduler import Scheduler
from tocsin.scheduler.base import runtime_of
from tocsin.scheduler.declarations import Declarations
from tocsin.scheduler.runtime import Runtime

POLL_SECONDS = 0.5


def app_for_files(paths: Sequence[Path], *, system: bool = False, app: Scheduler | None = None) -> Scheduler:
    """A scheduler that has the jobs and settings of these TOML files and crontabs. They are read on first use."""
    sources = [
        Source(str(path), "toml") if path.suffix.lower() == ".toml" else crontab_source(str(path), system=system)
        for path in paths
    ]
    if app is None:
        # A TOML target takes the place of TOCSIN_CONFIG.
        app = Scheduler(config=next((source.file for source in sources if source.kind == "toml"), None))
        name = paths[0].name or paths[0].absolute().name or "crontabs"
        runtime_of(app).configuration.fallbacks = {"name": one_line(name)[:MAX_LABEL].strip()}
    configuration = runtime_of(app).configuration
    for source in sources:
        if all(source.path.resolve() != other.path.resolve() for other in configuration.sources):
            configuration.sources.append(source)
    configuration.override()
    return app


def problems(app: Scheduler) -> list[str]:
    """The entries that are skipped, each with its place and cause. A file that cannot be used at all raises."""
    return list(runtime_of(app).declarations.current.overlay.problems)


def warnings(app: Scheduler) -> list[str]:
    """What runs, but perhaps not as its author meant."""
    return list(runtime_of(app).declarations.current.overlay.warnings)


@contextmanager
def reloading(app: Scheduler) -> Iterator[None]:
    """Read the files again when they change, and on SIGHUP."""
    runtime = runtime_of(app)
    if not runtime.configuration.sources:
        yield
        return
    problems(app)  # a file that cannot be used raises here, and not in the thread
    requests: SimpleQueue[bool] = SimpleQueue()  # unlike an Event, safe to use from a signal handler
    watcher = threading.Thread(target=_watch, args=(runtime, requests), name="tocsin-files", daemon=True)
    watcher.start()
    with handling([signal.SIGHUP] if hasattr(signal, "SIGHUP") else [], lambda *_: requests.put(True)):
        try:
            yield
        finally:
            requests.put(False)
            watcher.join()


def _watch(runtime: Runtime, requests: "SimpleQueue[bool]") -> None:
    """True in `requests` asks for a reload, and false for the end."""
    seen: dict[Path, Stamp] = {}
    while True:
        asked = None
        with suppress(Empty):
            asked = requests.get(timeout=POLL_SECONDS)
        if asked is False:
            return
        for source in runtime.configuration.sources:
            stamp = source.stamp()
            # A file that has changed since the last look may still be being written.
            if asked or source.read_at != stamp == seen.get(source.path, source.read_at):
                _reload(runtime.declarations, source, asked=bool(asked))
            seen[source.path] = stamp


def _reload(declarations: Declarations, source: Source, *, asked: bool) -> None:
    try:
        document = source.read()
        if source.stamp() != source.read_at:
            return  # written to meanwhile; the next looks will see it
        if not asked and source.read_at and source.read_at[0] == 0:
            log.warning("%s is empty, as after a failed write, so its jobs stay: SIGHUP removes them", source.file)
            return
        waiting = declarations.reload(source, document)
    except Exception as error:
        cause = error if isinstance(error, TocsinError) else summary(error)
        declarations.unusable[source.file] = f"{cause}; going on with what {source.file} said before"
        log.error("%s", declarations.unusable[source.file])
        return
    declarations.unusable.pop(source.file, None)
    log.info("reloaded %s", source.file)
    if waiting:
        log.warning("%s: a change of %s takes effect at the next start", source.file, ", ".join(waiting))
