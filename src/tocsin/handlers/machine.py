"""State machines: a thin layer over `Continue` and `Await`, whose checkpoint is a state's name and the data."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError, create_model

from tocsin._util.schemas import STARS, holds_secret, schema_for
from tocsin._util.sizes import Sizes
from tocsin._util.validation import explain
from tocsin.errors import BadArguments, BadInput, short_repr, unknown
from tocsin.handlers.arguments import Arguments, args_text
from tocsin.handlers.context import current, current_attempt
from tocsin.handlers.handler import Handler, MachineCheckpoint, is_async
from tocsin.handlers.round_trip import RoundTrip, as_read
from tocsin.handlers.signals import Await, Continue, Fail, InputSchema, input_schema
from tocsin.handlers.tasks import Task
from tocsin.model.definitions import FIRST, TAKES_WHOLE

M = TypeVar("M", bound=BaseModel)
State = TypeVar("State", bound=Callable[[Any], Any])


class _ModelArguments(Arguments):
    """The arguments are the model's fields, or the model as one value."""

    _by_name = True

    def __init__(self, task: str, function: Callable[..., object], model: type[BaseModel], *, secret: bool) -> None:
        super().__init__(task, function, secret=secret)
        self.names = [field.alias or name for name, field in model.model_fields.items()]
        self._model = model

    def by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        if args and (len(args) > 1 or kwargs):
            raise BadArguments(f"{self._task!r} takes either one {self._model.__name__} or its fields by name")
        return args[0] if args else dict(kwargs)

    def dump(self, args: object, sizes: Sizes) -> str:
        if isinstance(args, self._model) and not holds_secret(self.schema):
            args = self._whole.encode(args, f"the data of {self._task!r}")
        text = args_text(self._task, args, sizes)
        for name in json.loads(text).keys() - {
            *self.names,
            *json.loads(self.schema).get("properties", ()),
            *self._model.model_fields,
            *self._model.model_computed_fields,
        }:
            if self._model.model_config.get("extra") != "allow":
                raise BadArguments(f"bad arguments for {self._task!r}: {unknown('field', name, self.names)}")
        return super().dump(args, sizes)

    def from_result(self, text: str) -> str:
        values = json.loads(text)
        return json.dumps(as_read(values.get(FIRST, values), self._model)) if self._whole.reads_other_names else text

    def _encode(self, args: object) -> object:
        return args

    def _values(self, model: BaseModel) -> dict[str, Any]:
        return {}

    def load(
        self, text: str | None, secret: bool = False, positional: int = 0
    ) -> tuple[Sequence[object], dict[str, Any]]:
        values = json.loads(text or "{}")
        return [self._validate(json.dumps(values.get(FIRST, values)), secret or self._secret)], {}

    @cached_property
    def _whole(self) -> RoundTrip:
        return RoundTrip(self._model)

    @cached_property
    def _schema(self) -> str:
        return json.dumps(schema_for(self._model) | {TAKES_WHOLE: True})


class Machine(Task[..., Any], Generic[M]):
    """A task whose data is a pydantic model, and whose every transition is a checkpoint."""

    def __init__(self, name: str, model: type[M], options: Mapping[str, Any]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise BadInput(f"machine {name!r}: its data must be a pydantic model, not {short_repr(model)}")
        for hidden in (key for key, field in model.model_fields.items() if field.exclude):
            raise BadInput(f"machine {name!r}: the field {hidden!r} has `exclude`, so no checkpoint would hold it")
        self._model = model
        self._field_names = {
            key: own
            for own, field in model.model_fields.items()
            for key in (own, field.alias, field.validation_alias)
            if isinstance(key, str)
        }
        self._states: dict[str, Callable[[M], Any]] = {}
        super().__init__(handler := Handler(self._step, name, options))
        handler.arguments = _ModelArguments(name, self._step, model, secret=handler.options.get("keep_args") == "never")
        handler.is_machine = True
        handler.check_limit_by(options.get("limit_by"))

    def state(self, function: State) -> State:
        """Add a state; the first is the start. It changes the data and returns the next state, an `Await`, or None."""
        name = getattr(function, "__name__", "<lambda>")
        if name == "<lambda>" or name in self._states:
            raise BadInput(f"machine {self.name!r}: each state needs a name of its own, and {name!r} is not one")
        self._states[name] = function
        self._handler.is_async = all(map(is_async, self._states.values()))
        return function

    def _step(self, start: M, **_: object) -> Any:
        if wait := _unanswered_wait():
            return _awaitable(wait) if self._handler.is_async else wait
        state, data = self._resume(start)
        answer = state(data)
        return self._after(answer, data) if inspect.isawaitable(answer) else self._transition(answer, data)

    async def _after(self, answer: Awaitable[object], data: M) -> Any:
        return self._transition(await answer, data)

    def _resume(self, start: M) -> tuple[Callable[[M], Any], M]:
        run = current()
        if not self._states:
            raise Fail(f"the machine {self.name!r} has no states")
        if run.checkpoint is None:
            return next(iter(self._states.values())), start
        if not isinstance(run.checkpoint, dict) or run.checkpoint.keys() - {"awaits"} != {"state", "data"}:
            raise Fail(f"the checkpoint is not the machine's: a state of {self.name!r} must not call current().save")
        name, data = run.checkpoint["state"], run.checkpoint["data"]
        if name not in self._states:
            raise Fail(f"the machine {self.name!r} has no state {name!r} any more; its data is kept in the checkpoint")
        provided = {
            self._field_names[key]: value for key, value in (run.input or {}).items() if key in self._field_names
        }
        try:
            return self._states[name], self._model.model_validate_json(json.dumps(data | provided), by_name=True)
        except ValidationError as error:
            if provided and "awaits" in run.checkpoint:  # or `retry` would meet the same input for ever
                current_attempt.get().save(
                    MachineCheckpoint(run.checkpoint, awaits=run.checkpoint["awaits"] | {"again": True})
                )
            cause = explain(error, hide_values=holds_secret(self._handler.arguments.schema))
            raise Fail(f"in state {name!r} the data does not fit {self._model.__name__}: {cause}") from None

    def _transition(self, answer: object, data: M) -> Any:
        # A checkpoint goes by the fields' names, since an alias may be one for writing only.
        plain = data.model_dump(mode="json", by_alias=answer is None, round_trip=True, warnings=False)
        if answer is not None and holds_secret(self._handler.arguments.schema) and STARS in repr(plain):
            raise Fail(f"a secret in {self._model.__name__} would reach the next state as stars: make it a plain field")
        match answer:
            case None:
                return plain
            case Await():
                fields = InputSchema(input_schema(self._typed(answer.fields)))
                awaits: dict[str, object] = {
                    "fields": fields,
                    "timeout": None if answer.timeout is None else answer.timeout.total_seconds(),
                }
                if answer.on_timeout is not None:
                    awaits["on_timeout"] = self._checkpoint(answer.on_timeout, plain)["state"]
                return _wait_at(self._checkpoint(answer.then, plain) | {"awaits": awaits})
            case Continue():
                return Continue(self._checkpoint(answer.checkpoint, plain), answer.after)
        return Continue(self._checkpoint(answer, plain))

    def _checkpoint(self, state: object, data: object) -> dict[str, object]:
        name = getattr(state, "__name__", state)
        if not isinstance(name, str) or name not in self._states:
            raise Fail(f"the machine {self.name!r} cannot go on to an {unknown('state', name, self._states)}")
        return {"state": name, "data": data}

    def _typed(self, fields: Sequence[str] | type[BaseModel] | InputSchema) -> type[BaseModel] | InputSchema:
        """Awaited names take their types from the data, so that `provide` refuses what the data could not hold."""
        if isinstance(fields, type | InputSchema):
            return fields
        own = {key: self._model.model_fields[name].rebuild_annotation() for key, name in self._field_names.items()}
        types: dict[str, Any] = {name: (own.get(name, Any), ...) for name in fields}
        return create_model("Input", **types)


def _unanswered_wait() -> Await | None:
    """A wait that got no usable answer starts over on `retry`: the next state must not run without its input."""
    run = current()
    awaits = run.checkpoint.get("awaits") if isinstance(run.checkpoint, dict) else None
    if not isinstance(awaits, dict) or (run.input is not None and not awaits.get("again")):
        return None
    return _wait_at(run.checkpoint | {"awaits": awaits | {"again": False}})


def _wait_at(checkpoint: dict[str, Any]) -> Await:
    awaits = checkpoint["awaits"]
    on_timeout = {"state": awaits["on_timeout"], "data": checkpoint["data"]} if "on_timeout" in awaits else None
    return Await(checkpoint, InputSchema(awaits["fields"]), awaits["timeout"], on_timeout=on_timeout)


async def _awaitable(value: object) -> object:
    return value
