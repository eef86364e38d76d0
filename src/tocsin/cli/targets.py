"""From the targets on a command line to a scheduler."""

import os
import re
from collections.abc import Callable
from importlib.util import find_spec
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tocsin.cli import options
from tocsin.cli.modules import find_scheduler
from tocsin.errors import BadInput, short_repr

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler
    from tocsin.scheduler.declarations import Declared
    from tocsin.scheduler.queries import Queries
    from tocsin.scheduler.runtime import Runtime

DEFAULT_FILE = "tocsin.toml"
_PYTHON = re.compile(r".+\.py(:[\w.]+(\(\))?)?|[^\W\d][\w.]*(:[\w.]+(\(\))?)?")
# What a command needs of a target's settings to reach its store and to read values as it would.
_STORE_SETTINGS = ("namespace", "tz", "bus", "max_payload", "max_depth", "max_name", "max_runs")


def load(targets: list[str] | None, *, system: bool = False, dry: bool = False, **flags: Any) -> "Scheduler":
    """The scheduler of these targets, with `flags` outranking its settings.

    With `dry`, whatever a module enqueues or starts while it is imported has no effect.
    """
    names = targets or _default_targets()
    if not names:
        raise BadInput(f"no target: name one, such as jobs.py or a crontab, set TOCSIN_APP, or write ./{DEFAULT_FILE}")
    modules = [name for name in names if _is_python(name)]
    files = [_file(name) for name in names if name not in modules]
    if len(modules) > 1:
        raise BadInput(
            f"{short_repr(modules[0])} and {short_repr(modules[1])} are both Python targets, and one instance runs one "
            "scheduler: join them with app.include(), or run each by itself"
        )
    app = _imported(modules[0], flags, dry=dry) if modules else None
    if files:
        from tocsin.scheduler.files import app_for_files

        app = app_for_files(files, system=system, app=app)
    assert app is not None
    if not modules:
        runtime(app).override(**flags)
    return app


def for_store(store: str | None, namespace: str | None, app_target: str | None) -> "Scheduler":
    """A scheduler that declares nothing and creates no store, on the store that the options lead to."""
    from tocsin.scheduler import Scheduler

    targets = [app_target] if app_target else _default_targets()
    flags: dict[str, Any] = {"store": store, "namespace": namespace}
    source = runtime(load(targets, dry=True, **flags) if targets else Scheduler(**flags)).configuration
    settings = {key: getattr(source.settings, key) for key in _STORE_SETTINGS}
    app = Scheduler(source.engine or source.settings.store, tasks=[], notify=[], **settings)
    runtime(app).configuration.sources = []  # TOCSIN_CONFIG has given its settings; its jobs are not ours to declare
    runtime(app).configuration.creates_store = False
    return app


def _default_targets() -> list[str]:
    if named := os.environ.get("TOCSIN_APP", "").strip():
        return [named]
    return [DEFAULT_FILE] if Path(DEFAULT_FILE).is_file() else []


def _is_python(target: str) -> bool:
    if target.lower().endswith(".toml") or not _PYTHON.fullmatch(target):
        return False
    if os.path.isdir(target):  # noqa: PTH112 - it holds crontabs, unless it is a package or has a module's name
        module = Path(*target.split("."))
        is_here = any(path.is_file() for path in (module / "__init__.py", module.with_suffix(".py")))
        return is_here or ("." not in target and getattr(find_spec(target), "origin", None) is not None)
    return target.endswith(".py") or not os.path.isfile(target)  # noqa: PTH113 - Path raises on a name too long


def _file(target: str) -> Path:
    if not (os.path.isfile(target) or os.path.isdir(target)):  # noqa: PTH112, PTH113
        raise BadInput(f"bad target {short_repr(target, 200)}: there is no such file")
    return Path(target)


def _imported(target: str, flags: dict[str, Any], *, dry: bool) -> "Scheduler":
    from tocsin.config.import_overrides import import_overrides
    from tocsin.scheduler import Scheduler

    Scheduler(**flags)  # a bad flag is not the module's fault, so it fails here
    with import_overrides(flags, dry=dry) as overridden:
        app = find_scheduler(target)
    if runtime(app).configuration not in overridden:  # its module had been imported before
        runtime(app).override(**flags)
    return app


def queries(app: "Scheduler") -> "Queries":
    from tocsin.scheduler.queries import Queries

    return Queries(app)


def runtime(app: "Scheduler") -> "Runtime":
    """For the commands that load or run a program."""
    from tocsin.scheduler.base import runtime_of

    return runtime_of(app)


def declared(app: "Scheduler") -> "Declared":
    return runtime(app).declarations.current


def on_store(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that lead to a store. Its first parameter gets the scheduler on that store."""

    def run(
        store: options.Store = None, namespace: options.Namespace = None, target: options.AppTarget = None, **own: Any
    ) -> None:
        command(for_store(store, namespace, target), **own)

    parameters = [*signature(command).parameters.values()][1:] + [*signature(run).parameters.values()][:-1]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return run
