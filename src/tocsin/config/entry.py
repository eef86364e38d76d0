"""Where a program begins, so that a child process can set itself up by importing the same modules."""

import inspect
import sys
import sysconfig
from collections.abc import Callable
from types import ModuleType
from typing import Any

# Modules to import, and functions to call, in order.
Entry = list[ModuleType | Callable[[], Any]]


def modules_being_imported() -> Entry:
    """The script, if it can be imported without running, and the outermost module that has led to this call."""
    found: dict[bool, ModuleType] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = sys.modules.get(frame.f_globals.get("__name__", ""))
        if frame.f_code.co_name == "<module>" and module is not None and hasattr(module, "__file__"):
            is_script = module.__name__ == "__main__"
            if not is_script or ("__main__" in frame.f_code.co_consts and not _is_launcher(module)):
                found[is_script] = module
    return [found[is_script] for is_script in (True, False) if is_script in found]


def _is_launcher(script: ModuleType) -> bool:
    """Such as uvicorn, pytest or our own command."""
    installed = tuple(sysconfig.get_path(name) for name in ("scripts", "purelib", "stdlib"))
    return script.__package__ == "tocsin" or str(script.__file__).startswith(installed)
