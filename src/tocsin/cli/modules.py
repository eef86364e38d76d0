"""Imports a Python target and finds its scheduler."""

import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from tocsin.errors import BadInput, TocsinError, short_repr

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler

# The frames that are left out of a user's traceback.
_MACHINERY = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(importlib.__file__).parent}{os.sep}", "<frozen ")


def find_scheduler(target: str) -> "Scheduler":
    """`target` is a file or a dotted name, then perhaps `:` and a scheduler or a function that returns one."""
    where, _, attribute = (target, "", "") if target.endswith(".py") else target.removesuffix("()").partition(":")
    try:
        module = _import_file(where) if where.endswith(".py") else _import_name(where)
        return _named(module, attribute, target) if attribute else _only_one(module, target)
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_MACHINERY)]
        if not isinstance(error, TocsinError):
            raise BadInput(f"{target} could not be loaded:\n{''.join(report.format()).rstrip()}") from None
        libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
        if own := [frame for frame in report.stack if not frame.filename.startswith(libraries)]:
            error.args = (f"{os.path.relpath(own[-1].filename)}, line {own[-1].lineno}: {error}",)
        raise


def _import_name(name: str) -> ModuleType:
    _search_first(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise BadInput(f"bad target {short_repr(name)}: there is no such file or module") from None
        raise


def _import_file(file: str) -> ModuleType:
    """Under the name that its neighbours would import it by, so that it is not run twice."""
    if not os.path.isfile(file):  # noqa: PTH113 - Path raises on a name too long
        raise BadInput(f"bad target {short_repr(file, 200)}: there is no such file")
    path = Path(file).resolve()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    _search_first(Path.cwd())
    _search_first(root)
    if parts[1:]:  # as under `python FILE`, but last, so that a package's own `types.py` shadows nothing
        sys.path.append(str(path.parent))
    if _leads_to(name := ".".join(parts), path):
        return importlib.import_module(name)
    # The name is taken (email.py) or is none (my.jobs.py).
    name = f"_tocsin_target_{path.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _leads_to(name: str, path: Path) -> bool:
    if "." in path.stem:
        return False
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() == path


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _named(module: ModuleType, attribute: str, target: str) -> "Scheduler":
    from tocsin.scheduler import Scheduler
    from tocsin.scheduler.base import runtime_of

    try:
        found: object = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise BadInput(f"bad target {short_repr(target)}: the module has no {attribute!r}") from None
    if inspect.isfunction(found) and not inspect.iscoroutinefunction(found):
        factory, found = found, found()
        if isinstance(found, Scheduler):
            runtime_of(found).entry = [module, factory]
    if not isinstance(found, Scheduler):
        raise BadInput(
            f"bad target {short_repr(target)}: {attribute!r} gives a {type(found).__name__}, not a Scheduler"
        )
    return found


def _only_one(module: ModuleType, target: str) -> "Scheduler":
    from tocsin.scheduler import Scheduler

    found = {name: value for name, value in vars(module).items() if isinstance(value, Scheduler)}
    if not found:
        raise BadInput(
            f"bad target {short_repr(target)}: it has no Scheduler. Add `app = Scheduler()`, "
            f"or name a function that returns one, as in {target}:create_app"
        )
    if "app" not in found and len(set(found.values())) > 1:
        choices = " or ".join(f"{target}:{name}" for name in found)
        raise BadInput(f"bad target {short_repr(target)}: it has several schedulers; name one, as in {choices}")
    return found.get("app") or next(iter(found.values()))
