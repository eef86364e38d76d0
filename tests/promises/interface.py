"""Lists the public interface, one promise a line. `python -m tests.promises.interface` adds new ones to the file."""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

from typer.main import get_command

import tocsin
from tocsin.cli.commands import cli
from tocsin.engine.events import EVENTS
from tocsin.model.policy import JOB_OPTIONS, RUN_OPTIONS
from tocsin.model.settings import Settings
from tocsin.web import create_app

PROMISED = Path(__file__).with_name("interface.txt")
MODULES = ["tocsin", "tocsin.actions", "tocsin.testing", "tocsin.web"]
HANDED_TO_USERS = {"Caller", "Context", "Machine", "Refused", "Schedule", "Task"}  # like records, never made by them


def _parameters(name, function):
    """A line for each, so that adding an optional one breaks no promise and adding a required one does."""
    try:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    except (TypeError, ValueError):
        return
    required = []
    for position, p in enumerate(parameters):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name} takes more {'by name' if p.kind is p.VAR_KEYWORD else f'from {position}'}"
            continue
        required += [p.name] * (p.default is p.empty)
        where = "by name" if p.kind is p.KEYWORD_ONLY else f"at {position}"
        yield f"{name} takes {p.name} {where}" + ("" if p.default is p.empty else f" = {p.default!r}")
    yield f"{name} requires {', '.join(required) or 'nothing'}"


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("tocsin")]
    if issubclass(kind, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-2] if not base.__name__.startswith("_"))
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    if not (fields and kind.__module__ == "tocsin.model.records") and kind.__name__ not in HANDED_TO_USERS:
        yield from _parameters(name, kind)
    for member in {member for base in ours for member in vars(base) if not member.startswith(("_", "model_"))}:
        value = inspect.getattr_static(kind, member)
        yield f"{name}.{member}"
        if type(value).__name__ == "awaitable":
            yield f"{name}.{member}.aio"
        if inspect.isfunction(function := getattr(value, "__wrapped__", value)):
            yield from _parameters(f"{name}.{member}", function)


def _python():
    for module in map(import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            yield from _members(name, value) if inspect.isclass(value) else _parameters(name, value)
    for made in (tocsin.Scheduler("memory").task(print), tocsin.RetryAfter(1), tocsin.Refused("code", "message")):
        yield from (f"tocsin.{type(made).__name__}.{name}" for name in vars(made) if not name.startswith("_"))
    yield from (f"task option {option}" for option in RUN_OPTIONS)
    yield from (f"job option {option}" for option in JOB_OPTIONS)
    yield from (f"setting {name} = {field.default!r}" for name, field in Settings.model_fields.items())
    yield from (f"event {event}" for event in EVENTS)


def _commands():
    for name, command in get_command(cli).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        required = ["an argument" if p in arguments else p.opts[0] for p in command.params if p.required]
        yield f"tocsin {name} requires {', '.join(required) or 'nothing'}"
        yield from (f"tocsin {name} takes an argument at {position}" for position in range(len(arguments)))
        yield from (
            f"tocsin {name} {flag}" for p in command.params if p not in arguments and not p.hidden for flag in p.opts
        )


def _routes():
    from starlette.testclient import TestClient

    with TestClient(create_app(tocsin.Scheduler("memory"), auth=lambda _: "operator")) as client:
        for path, operations in client.get("/api/v1/openapi.json").json()["paths"].items():
            for method, operation in operations.items():
                yield (route := f"{method.upper()} {path}")
                yield from (f"{route} takes {parameter['name']}" for parameter in operation.get("parameters", ()))
        yield from (f"GET {path}" for path in ("/", "/metrics", "/healthz") if client.get(path).is_success)


def _django():
    """Only the names, since the objects need a project."""
    return (f"tocsin.django.{name}" for name in import_module("tocsin.django").__all__)


def promises():
    return {*_python(), *_django(), *_commands(), *_routes()}


def broken(promised, present):
    """The promises that are not kept. To require less than before breaks no program."""

    def requirements(lines):
        parts = (line.partition(" requires ") for line in lines)
        return [(name, set(needs.split(", ")) - {"nothing"}) for name, _, needs in parts]

    required, gone = dict(requirements(present)), sorted(promised - present)
    return [
        line
        for line, (name, needs) in zip(gone, requirements(gone), strict=True)
        if not (name in required and required[name] <= needs)
    ]


if __name__ == "__main__":
    earlier = PROMISED.read_text().splitlines() if PROMISED.exists() else []
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promises().union(earlier))))
