"""The parameters that a function really takes, with their annotations evaluated."""

import dis
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from keyword import iskeyword
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, get_type_hints

if sys.version_info >= (3, 14):  # where annotations are evaluated on being read
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_NEVER_BY_NAME = (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL)


class _Anything(type):
    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, _item: object) -> type:
        return cls

    def __call__(cls, *_args: object, **_kwargs: object) -> type:
        return cls


class Unresolved(metaclass=_Anything):
    """Stands in an annotation for a name that is not there, such as one imported under `TYPE_CHECKING`."""


class Signature(NamedTuple):
    parameters: list[Parameter]
    missing: dict[str, list[str]]  # by parameter: the names that its annotation lacks
    scope: dict[str, Any]  # where they may yet be defined
    behind_wrapper: frozenset[str]  # the parameters that a decorator's wrapper may supply itself

    @property
    def is_stale(self) -> bool:
        return any(name in self.scope for names in self.missing.values() for name in names)


def read_signature(function: Callable[..., Any]) -> Signature:
    """The return annotation is never read, so it may hold anything."""
    inner = layers(function)[-1]
    scope = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or inspect)
    own = {each.__name__: each for each in getattr(inner, "__type_params__", ())}
    parameters, missing = [], {}
    found, behind_wrapper = _parameters(function)
    for parameter in found:
        if parameter.annotation is not parameter.empty:
            annotation, lacks = _evaluate(parameter.annotation, scope, own)
            parameter = parameter.replace(annotation=annotation)
            if lacks:
                missing[parameter.name] = lacks
        parameters.append(parameter)
    return Signature(parameters, missing, scope, behind_wrapper)


def return_annotation(function: Callable[..., Any]) -> Any:
    """`Any` if there is none, or it cannot be evaluated."""
    inner = layers(function)[-1]
    with suppress(TypeError, ValueError):
        if (written := _signature(function).return_annotation) is not Parameter.empty:
            annotation, lacks = _evaluate(written, getattr(inner, "__globals__", {}), {})
            return Any if lacks else annotation
    return Any


def layers(function: Any) -> list[Any]:
    """The callable, and all that it passes its call on to: through decorators, partials and `__call__`."""
    found = [function]
    while True:
        if isinstance(function, partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif not isinstance(function, type) and inspect.isfunction(type(function).__call__):
            function = function.__call__
        else:
            return found
        if function in found:
            return found
        found.append(function)


def _parameters(function: Any) -> tuple[list[Parameter], frozenset[str]]:
    """A wrapper's own, and in place of its `*args` and `**kwargs` those of the function that it wraps."""
    wrapped = _wrapped_by(function)
    if wrapped is None:
        return [*_signature(function, follow_wrapped=False).parameters.values()], frozenset()
    inner, behind_wrapper = _parameters(wrapped)
    if _only_passes_on(function):
        return inner, behind_wrapper
    own = _own_parameters(function)
    kinds = {parameter.kind for parameter in own}
    named = [parameter for parameter in own if parameter.kind not in VARIADIC]
    taken, passed = {parameter.name for parameter in named}, []
    for parameter in (parameter for parameter in inner if parameter.name not in taken):
        by_place = Parameter.VAR_POSITIONAL in kinds and parameter.kind <= Parameter.VAR_POSITIONAL
        by_name = Parameter.VAR_KEYWORD in kinds and parameter.kind not in _NEVER_BY_NAME
        if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD and by_place != by_name:
            passed.append(parameter.replace(kind=Parameter.POSITIONAL_ONLY if by_place else Parameter.KEYWORD_ONLY))
        elif by_place or by_name:
            passed.append(parameter)
    if Parameter.VAR_KEYWORD in kinds:
        known = taken | {parameter.name for parameter in inner}
        passed += [Parameter(name, Parameter.KEYWORD_ONLY) for name in _popped(function) if name not in known]
    in_order = sorted(named + passed, key=lambda parameter: max(parameter.kind, Parameter.POSITIONAL_OR_KEYWORD))
    return in_order, frozenset(parameter.name for parameter in passed)


def _wrapped_by(function: Any) -> Any:
    """The same callable with one decorator less."""
    if isinstance(function, partial):
        return (inner := _wrapped_by(function.func)) and partial(inner, *function.args, **function.keywords)
    if type(function) is MethodType:
        return (inner := _wrapped_by(function.__func__)) and MethodType(inner, function.__self__)
    return None if getattr(function, "__signature__", None) else getattr(function, "__wrapped__", None)


def _own_parameters(wrapper: Any) -> list[Parameter]:
    is_proxy = inspect.isfunction(wrapper) and type(wrapper) is not FunctionType  # it shows the wrapped one's
    with suppress(ValueError):
        if not is_proxy:
            return [*_signature(wrapper, follow_wrapped=False).parameters.values()]
    return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]


def _operands(wrapper: Any) -> list[object]:
    """The names and constants that a wrapper's code uses, in order. Each call with a `*` stands as `...`."""
    operands: list[object] = []
    for step in dis.get_instructions(wrapper) if type(wrapper) is FunctionType else ():
        if step.opname == "CALL_FUNCTION_EX":
            operands.append(...)
        elif step.opname not in ("PUSH_NULL", "BUILD_MAP", "DICT_MERGE"):
            operands += step.argval if "FAST" in step.opname and isinstance(step.argval, tuple) else [step.argval]
    return operands


def _only_passes_on(wrapper: Any) -> bool:
    """Whether all that it does with its arguments is `wrapped(*args, **kwargs)`, so that none can be left out."""
    if type(wrapper) is not FunctionType or [each.kind for each in _own_parameters(wrapper)] != [*VARIADIC]:
        return False
    operands, names = _operands(wrapper), [each.name for each in _own_parameters(wrapper)]
    cells = zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True)
    calls = [[name, *names, ...] for name, cell in cells if cell == CellType(vars(wrapper)["__wrapped__"])]
    passes = sum(operands[start : start + 4] in calls for start in range(len(operands)))
    return 0 < passes == operands.count(names[0]) == operands.count(names[1])


def _popped(wrapper: Any) -> list[str]:
    """The options that a wrapper keeps for itself, with `kwargs.pop("name")`."""
    operands, kwargs = _operands(wrapper), _own_parameters(wrapper)[-1].name
    names = (
        name for *before, name in zip(operands, operands[1:], operands[2:], strict=False) if before == [kwargs, "pop"]
    )
    return [
        *dict.fromkeys(name for name in names if isinstance(name, str) and name.isidentifier() and not iskeyword(name))
    ]


def _evaluate(annotation: object, scope: dict[str, Any], own: dict[str, Any]) -> tuple[Any, list[str]]:
    """It goes on past a missing name, since `Annotated[Missing, Depends(…)]` still says who supplies it."""
    holder, lacks = SimpleNamespace(__annotations__={"it": annotation}), list[str]()
    while True:
        try:
            return get_type_hints(holder, scope, own | dict.fromkeys(lacks, Unresolved), True)["it"], lacks
        except NameError as error:
            if error.name is None or error.name in lacks:
                return Any, lacks or [str(annotation)]
            lacks.append(error.name)
        except (TypeError, AttributeError, SyntaxError):  # generic only for type checkers, or no type at all
            return Any, lacks or [str(annotation)]
