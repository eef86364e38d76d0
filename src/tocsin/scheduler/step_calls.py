"""The calls on steps and messages."""

from functools import partial

from pydantic_core import to_jsonable_python

from tocsin import ops
from tocsin._util.aio import awaitable
from tocsin.errors import BadInput
from tocsin.model.records import Run
from tocsin.model.steps import Step
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base


class StepCalls(Base):
    @awaitable
    def steps(self, run_id: int | Run) -> list[Step]:
        """A run's stored steps, in the order in which it began them. Those with `waits_for` are what it waits for."""
        return self._backend.read(partial(ops.steps.listing, run_id=checks.run_number(run_id)))

    @awaitable
    def send(
        self,
        topic: str,
        value: object = None,
        key: str | None = None,
        *,
        actor: str | None = None,
        connection: object = None,
    ) -> bool:
        """Store a message for one `current().receive(topic)`. False if the topic has had one with that `key`."""
        sizes = self._runtime.settings.sizes
        topic, key = sizes.name(topic, "topic"), None if key is None else sizes.name(key, "key")
        try:
            plain = to_jsonable_python(value, round_trip=True)
        except (ValueError, TypeError) as error:
            raise BadInput(f"the message on {topic!r} is not JSON: {error}") from None
        text = sizes.json(plain, f"the message on {topic!r}")
        return self._backend.transact(
            partial(ops.messages.send, topic=topic, value=text, key=key, actor=actor), connection
        )
