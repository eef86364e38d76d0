"""`app.propagate`: context variables that travel from the call that enqueues a run to its handler."""

from contextvars import ContextVar
from typing import Any

from tocsin._util.sizes import Sizes
from tocsin.errors import BadInput, short_repr
from tocsin.model.rows import RunRow, loads

_UNSET = object()


class Propagation:
    """The variables go by their names, which is all that two processes have in common."""

    def __init__(self) -> None:
        self.variables: dict[str, ContextVar[Any]] = {}

    def add(self, variable: ContextVar[Any]) -> None:
        if not isinstance(variable, ContextVar):
            raise BadInput(f"propagate takes a ContextVar, not {short_repr(variable)}")
        if self.variables.setdefault(variable.name, variable) is not variable:
            raise BadInput(f"another context variable named {variable.name!r} is propagated already")

    def capture(self, sizes: Sizes) -> dict[str, Any]:
        return {
            name: loads(sizes.json(value, f"the context variable {name!r}"))
            for name, variable in self.variables.items()
            if (value := variable.get(_UNSET)) is not _UNSET
        }

    def restore(self, run: RunRow) -> None:
        for name, value in (run.notes.get("variables") or {}).items():
            if name in self.variables:
                self.variables[name].set(value)
