"""A task's arguments: checked against its annotations, stored as JSON, and rebuilt as those types."""

import json
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from types import GenericAlias
from typing import Annotated, Any, ParamSpecArgs, ParamSpecKwargs, Unpack, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from tocsin._util.log import log
from tocsin._util.schemas import STARS, holds_secret, schema_for
from tocsin._util.sizes import Sizes
from tocsin._util.validation import explain
from tocsin.errors import BadArguments, BadInput, short_repr
from tocsin.handlers.providers import Need, fastapi_marker_of, marker_of, need_of
from tocsin.handlers.round_trip import UNUSABLE, RoundTrip, are_equal, as_read
from tocsin.handlers.signatures import VARIADIC, read_signature
from tocsin.model.definitions import FIRST

_OTHERS = "**"
_STARS_AS_JSON = json.dumps(STARS)
_SCALARS = frozenset({str, int, float, bool, type(None)})


class PositionalFirst(dict[str, object]):
    """Arguments of which the first `positional` must reach a decorator's wrapper by position, as they were given."""

    positional = 0


def _deque_as_list(value: object) -> object:
    """An older pydantic does not know it."""
    return list(value) if isinstance(value, deque) else to_jsonable_python(value)


def args_text(task: str, args: object, sizes: Sizes) -> str:
    """Arguments as JSON, checked for nothing but their form and size."""
    if args is None or (isinstance(args, dict) and not args):
        return "{}"
    what = f"the argument list of {task!r}"
    if not isinstance(args, Mapping | BaseModel):
        raise BadArguments(f"{what} must be a dict of names and values, not a {type(args).__name__}")
    try:
        given = args if isinstance(args, dict | BaseModel) else dict(args)
        plain = to_jsonable_python(given, round_trip=True, fallback=_deque_as_list)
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
    """What callers give. It is stored by name, and what a `*items` parameter gets as a list under `"*items"`."""

    _by_name: bool | None = None  # whether a field that has an alias may also be given by its name

    def __init__(self, task: str, function: Callable[..., object], *, secret: bool = False) -> None:
        self._task = task
        self._function = function
        self._secret = secret
        self._warned: set[str] = set()
        self._read()

    def _read(self) -> None:
        try:
            self._signature = signature = read_signature(self._function)
        except (TypeError, ValueError) as error:
            raise BadInput(f"task {self._task!r}: {error}") from None
        every = signature.parameters
        self.needs: dict[str, Need] = {}
        for parameter in every:
            if marker := marker_of(parameter):
                self.needs[parameter.name] = need_of(parameter, marker)
            elif fastapi_marker_of(parameter):
                self._warn(parameter.name, "has FastAPI's Depends, which supplies nothing here: use tocsin.Depends")
        given = {_stored_name(p): p for p in every if p.name not in self.needs}
        self._hints = {
            name: p.annotation if p.kind is not p.VAR_POSITIONAL else GenericAlias(list, p.annotation)
            for name, p in given.items()
            if p.annotation not in (p.empty, Any) and get_origin(p.annotation) is not Unpack
            if p.name not in signature.missing and not isinstance(p.annotation, ParamSpecArgs | ParamSpecKwargs)
        }
        self._parameters = {name: p for name, p in given.items() if name != _OTHERS}
        self.takes_any = _OTHERS in given
        self.star = next((name for name, p in given.items() if p.kind is p.VAR_POSITIONAL), None)
        self.names = [name for name, p in given.items() if p.kind not in VARIADIC]
        self.untyped = [
            name for name in self.names if given[name].annotation is Parameter.empty or name in signature.missing
        ]
        self._in_order = [p for p in every if p.kind < p.VAR_POSITIONAL]
        self._positional = [p.name for p in self._in_order if p.name not in self.needs]
        self._only_positional = sum(p.kind is p.POSITIONAL_ONLY for p in every)
        # Fields go by position, since a parameter may be called `schema`, `copy` or `_x`.
        self._fields = {f"tocsin_parameter_{index}": name for index, name in enumerate(self._parameters)}
        self._round_trips: dict[str, RoundTrip] = {}

    def _refresh(self) -> None:
        """An annotation may name a class that its module defines further down."""
        if self._signature.missing and self._signature.is_stale:
            self._read()
            for cached in ("_model", "_schema"):
                vars(self).pop(cached, None)

    def by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        self._refresh()
        if len(args) > len(self._positional) and self.star is None:
            raise BadArguments(f"{self._task!r} takes {len(self._positional)} positional arguments, not {len(args)}")
        named: dict[str, object]
        if args and self._signature.behind_wrapper:
            named = PositionalFirst(zip(self._names_for(args, kwargs), args, strict=False))
            named.positional = len(named)
        else:
            named = dict(zip(self._positional, args, strict=False))
        if self.star is not None and len(args) > len(named):
            named[self.star] = list(args[len(named) :])
        for name in named.keys() & kwargs.keys():
            raise BadArguments(f"{self._task!r} got {name!r} twice")
        named.update(kwargs)
        return named

    def _names_for(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[str]:
        """A wrapper may put arguments of its own first, as in `wrapped(session, *args)`. The types show whether."""
        own = [name for name in self._positional if name not in self._signature.behind_wrapper]
        others = self._positional[len(own) :]
        required = sum(self._parameters[name].default is Parameter.empty for name in others if name not in kwargs)

        def fit(names: list[str]) -> int:
            typed = ((name, value) for name, value in zip(names, args, strict=False) if name in self._hints)
            return sum(1 if self._round_trip(name).allows(value) else -1 for name, value in typed)

        choices = [own + others[skipped:] for skipped in range(required + 1)]
        return max((names for names in choices if len(names) >= len(args) or self.star), key=fit)

    def dump(self, args: object, sizes: Sizes) -> str:
        """Checks the very text that a worker will read, so that what is accepted here can be rebuilt there."""
        self._refresh()
        try:
            text, model = self._dump(args, sizes)
        except BadArguments:
            with suppress(BadArguments):
                return self._dump(self._encode(args), sizes)[0]
            raise
        if model is None or (isinstance(args, dict) and _SCALARS.issuperset(map(type, args.values()))):
            return text
        if not self._hints or are_equal(self._values(model), args):
            return text
        return self._dump(self._encode(args), sizes)[0]

    def _dump(self, args: object, sizes: Sizes) -> tuple[str, BaseModel | None]:
        text = args_text(self._task, args, sizes)
        if _STARS_AS_JSON in text and holds_secret(self.schema):
            raise _starred(self._task)
        return text, self._validate(text, self._secret) if self.names or text != "{}" else None

    def _encode(self, args: object) -> object:
        """The slow way, for values whose usual JSON would be rebuilt as something else."""
        encoded = dict(args) if isinstance(args, Mapping) else {}
        for name, value in encoded.items():
            if (hinted := name if name in self._parameters else _OTHERS) in self._hints:
                encoded[name] = self._round_trip(hinted).encode(value, f"the argument {name!r} of {self._task!r}")
        return encoded or args

    def load(
        self, text: str | None, secret: bool = False, positional: int = 0
    ) -> tuple[Sequence[object], dict[str, Any]]:
        """A job can make `secret` the arguments of a task whose own are not. A `Need` stands for what it supplies."""
        if text == "{}" and not self.names and not self.needs:
            return (), {}
        if text is None:
            raise BadArguments(f"the arguments of {self._task!r} were erased")
        self._refresh()
        if text.startswith(f'{{"{FIRST}":'):
            if self.names:
                text = text.replace(f'"{FIRST}"', json.dumps(self.names[0]), 1)
            elif self.star:
                text = json.dumps({self.star: [json.loads(text)[FIRST]]})
        kwargs = self._values(self._validate(text, secret or self._secret)) | self.needs
        extra = kwargs.pop(self.star, ()) if self.star else ()
        leading = len(self._in_order) if extra else self._only_positional
        if positional and (places := [i for i, p in enumerate(self._in_order) if p.name in kwargs.keys() - self.needs]):
            leading = max(leading, places[:positional][-1] + 1)
        if not leading:
            return extra, kwargs
        left_out = self._signature.behind_wrapper - kwargs.keys()
        return [
            *(kwargs.pop(p.name, p.default) for p in self._in_order[:leading] if p.name not in left_out),
            *extra,
        ], kwargs

    def from_result(self, text: str) -> str:
        """The arguments of a piped run hold a result, which has its models' fields under the names that they write."""
        self._refresh()
        if not any(self._round_trip(name).reads_other_names for name in self._hints):
            return text
        given = json.loads(text)
        hints = {FIRST: self._hints.get(self.names[0])} | self._hints if self.names else {}
        return json.dumps({name: as_read(value, hints.get(name)) for name, value in given.items()})

    @property
    def schema(self) -> str:
        self._refresh()
        return self._schema

    @cached_property
    def _schema(self) -> str:
        if not self._parameters and not self._hints:
            return json.dumps({"type": "object", "properties": {}, "additionalProperties": self.takes_any})
        return json.dumps(schema_for(self._model))

    def warn_of_missing_types(self) -> None:
        """Once the program has been imported, when nothing is left to define them."""
        self._refresh()
        for name, lacks in self._signature.missing.items():
            if name not in self.needs:
                self._warn(name, f"is passed as plain JSON, since {lacks[0]} cannot be evaluated at run time")

    def _warn(self, parameter: str, problem: str) -> None:
        if parameter not in self._warned:
            self._warned.add(parameter)
            log.warning("task %r: the parameter %r %s", self._task, parameter, problem)

    def _values(self, model: BaseModel) -> dict[str, Any]:
        """The function fills in its own defaults, unless one is a `Field(…)`."""
        values, given = vars(model), model.model_fields_set
        return {
            name: values[field]
            for field, name in self._fields.items()
            if field in given or isinstance(self._parameters[name].default, FieldInfo)
        } | (model.model_extra or {})

    def _validate(self, text: str, secret: bool) -> BaseModel:
        try:
            return self._model.model_validate_json(text, by_name=self._by_name)
        except ValidationError as error:
            cause = explain(error, hide_values=secret or holds_secret(self.schema))
            raise BadArguments(f"bad arguments for {self._task!r}: {cause}") from None

    def _round_trip(self, name: str) -> RoundTrip:
        if name not in self._round_trips:
            try:
                self._round_trips[name] = RoundTrip(self._hints[name])
            except UNUSABLE as error:
                self._warn(name, f"is passed as plain JSON, since its type cannot be checked: {error}".splitlines()[0])
                self._hints[name] = Any
                self._round_trips[name] = RoundTrip(Any)
        return self._round_trips[name]

    @cached_property
    def _model(self) -> type[BaseModel]:
        with suppress(*UNUSABLE):
            return self._build_model()
        for name in self._hints:
            self._round_trip(name)  # which sets aside the annotations that are at fault
        try:
            return self._build_model()
        except UNUSABLE as error:
            raise BadInput(f"the annotations of {short_repr(self._task)} cannot be read: {error}") from None

    def _build_model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for field, name in self._fields.items():
            default = self._parameters[name].default
            if default is Parameter.empty:
                is_optional = name == self.star or name in self._signature.behind_wrapper
                default = Field(default_factory=list) if is_optional else ...
            kind = self._hints.get(name, list if name == self.star else Any)
            fields[field] = (Annotated[kind, Field(alias=name)], default)
        if _OTHERS in self._hints:
            fields["__pydantic_extra__"] = (GenericAlias(dict, (str, self._hints[_OTHERS])), Field(init=False))
        config = ConfigDict(extra="allow" if self.takes_any else "forbid", arbitrary_types_allowed=True)
        return create_model(self._task, __config__=config, **fields)


def _stored_name(parameter: Parameter) -> str:
    if parameter.kind is parameter.VAR_KEYWORD:
        return _OTHERS
    return f"*{parameter.name}" if parameter.kind is parameter.VAR_POSITIONAL else parameter.name
