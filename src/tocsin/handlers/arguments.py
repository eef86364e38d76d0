"""A task's arguments: checked against its annotations, stored as JSON, and rebuilt as those types."""

import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from types import GenericAlias, SimpleNamespace
from typing import Annotated, Any, Unpack, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from tocsin._util.schemas import STARS, holds_secret, schema_for
from tocsin._util.sizes import Sizes
from tocsin._util.validation import explain
from tocsin.errors import BadArguments, BadInput, short_repr
from tocsin.model.definitions import FIRST

_OTHERS = "**"
_STARS_AS_JSON = json.dumps(STARS)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def args_text(task: str, args: object, sizes: Sizes) -> str:
    """Arguments as JSON, checked for nothing but their form and size."""
    if args is None or (isinstance(args, dict) and not args):
        return "{}"
    what = f"the argument list of {task!r}"
    if not isinstance(args, Mapping | BaseModel):
        raise BadArguments(f"{what} must be a dict of names and values, not a {type(args).__name__}")
    try:
        plain = to_jsonable_python(args if isinstance(args, dict | BaseModel) else dict(args), round_trip=True)
    except (ValueError, TypeError) as error:
        if "depth exceeded" in str(error):
            raise sizes.too_deep(what) from None
        raise BadArguments(f"{what} is not JSON: {error}") from None
    text = sizes.json(plain, what)
    if _STARS_AS_JSON in text and re.search(r"Secret\w*\(b?'\*{10}'\)", repr(args)):
        raise _starred(task)
    return text


def _starred(task: str) -> BadArguments:
    return BadArguments(f"a secret argument of {task!r} would be stored as stars: pass its plain value")


class Arguments:
    _by_name: bool | None = None  # whether a field that has an alias may also be given by its name

    def __init__(self, task: str, function: Callable[..., object], *, secret: bool = False) -> None:
        self._task = task
        self._function = function
        self._secret = secret
        try:
            every = inspect.signature(function).parameters.values()
        except (TypeError, ValueError) as error:
            raise BadInput(f"task {task!r}: {error}") from None
        self._parameters = [parameter for parameter in every if parameter.kind not in _VARIADIC]
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in every)
        self._has_star = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in every)
        self._annotations = {
            _OTHERS if p.kind is p.VAR_KEYWORD else p.name: p.annotation
            for p in every
            if p.annotation is not p.empty and p.annotation is not Any and p.kind is not p.VAR_POSITIONAL
        }
        self.names = [parameter.name for parameter in self._parameters]
        self.untyped = [p.name for p in self._parameters if p.annotation is p.empty]
        self._positional = [p.name for p in self._parameters if p.kind is not p.KEYWORD_ONLY]
        self._only_positional = [p for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        # Fields go by position, since a parameter may be called `schema`, `copy` or `_x`.
        self._fields = {f"tocsin_parameter_{index}": name for index, name in enumerate(self.names)}

    def by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        if len(args) > len(self._positional):
            why = ": arguments are stored by name, so a *parameter gets none" if self._has_star else ""
            raise BadArguments(
                f"{self._task!r} takes {len(self._positional)} positional arguments, not {len(args)}{why}"
            )
        named = dict(zip(self._positional, args, strict=False))
        for name in named.keys() & kwargs.keys():
            raise BadArguments(f"{self._task!r} got {name!r} twice")
        return named | dict(kwargs)

    def dump(self, args: object, sizes: Sizes) -> str:
        """Checks the very text that a worker will read, so that what is accepted here can be rebuilt there."""
        text = args_text(self._task, args, sizes)
        if _STARS_AS_JSON in text and holds_secret(self.schema):
            raise _starred(self._task)
        if self.names or text != "{}":
            self._validate(text, self._secret)
        return text

    def load(self, text: str | None, secret: bool = False) -> tuple[Sequence[object], dict[str, Any]]:
        """A job can make `secret` the arguments of a task whose own are not."""
        if not self.names and text == "{}":
            return (), {}
        if text is None:
            raise BadArguments(f"the arguments of {self._task!r} were erased")
        if self.names and text.startswith(f'{{"{FIRST}":'):
            text = text.replace(f'"{FIRST}"', json.dumps(self.names[0]), 1)
        model = self._validate(text, secret or self._secret)
        values = vars(model)
        kwargs = {self._fields[field]: values[field] for field in self._passed(model)} | (model.model_extra or {})
        return [kwargs.pop(p.name, p.default) for p in self._only_positional], kwargs

    @cached_property
    def schema(self) -> str:
        if not self.names and not self._annotations:
            return json.dumps({"type": "object", "properties": {}, "additionalProperties": self.takes_any})
        return json.dumps(schema_for(self._model))

    def _passed(self, model: BaseModel) -> list[str]:
        """The function fills in its own defaults, unless one is a `Field(…)`."""
        given = model.model_fields_set
        pairs = zip(self._fields, self._parameters, strict=True)
        return [field for field, parameter in pairs if field in given or isinstance(parameter.default, FieldInfo)]

    def _validate(self, text: str, secret: bool) -> BaseModel:
        try:
            return self._model.model_validate_json(text, by_name=self._by_name)
        except ValidationError as error:
            cause = explain(error, hide_values=secret or holds_secret(self.schema))
            raise BadArguments(f"bad arguments for {self._task!r}: {cause}") from None

    @cached_property
    def _model(self) -> type[BaseModel]:
        config = ConfigDict(extra="allow" if self.takes_any else "forbid", arbitrary_types_allowed=True)
        try:
            hints = self._hints()
            fields: dict[str, Any] = {
                field: (
                    Annotated[hints.get(parameter.name, Any), Field(alias=parameter.name)],
                    ... if parameter.default is parameter.empty else parameter.default,
                )
                for field, parameter in zip(self._fields, self._parameters, strict=True)
            }
            if _OTHERS in hints and get_origin(hints[_OTHERS]) is not Unpack:
                fields["__pydantic_extra__"] = (GenericAlias(dict, (str, hints[_OTHERS])), Field(init=False))
            return create_model(self._task, __config__=config, **fields)
        except (NameError, TypeError, PydanticUserError) as error:
            raise BadInput(f"the annotations of {short_repr(self._task)} cannot be read: {error}") from None

    def _hints(self) -> dict[str, Any]:
        """The parameters' types alone, so that a return type imported for type checkers only does no harm."""
        function: Any = inspect.unwrap(self._function)
        while isinstance(function, partial):
            function = function.func
        scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or inspect)
        return get_type_hints(SimpleNamespace(__annotations__=self._annotations), scope, include_extras=True)
