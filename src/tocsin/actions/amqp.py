"""Publishes a message to RabbitMQ."""

from typing import Any

from tocsin._util.sizes import encode
from tocsin.actions.facts import run_facts
from tocsin.bus.amqp import BrokerError, open_channel, parameters
from tocsin.errors import BadInput, short_repr

MAX_NAME_BYTES = 255


class Amqp:
    """Publishes the run's facts and arguments as JSON. It succeeds once the broker has put them into a queue."""

    def __init__(self, url: str, exchange: str = "", routing_key: str = "") -> None:
        self._broker = parameters(url)
        for what, name in (("exchange", exchange), ("routing_key", routing_key)):
            if not isinstance(name, str) or len(name.encode(errors="replace")) > MAX_NAME_BYTES:
                raise BadInput(f"bad {what} {short_repr(name)}: give text of at most {MAX_NAME_BYTES} bytes")
        if not exchange and not routing_key:
            raise BadInput("Amqp needs an exchange, or a routing_key that names a queue")
        self._exchange = exchange
        self._routing_key = routing_key

    def __repr__(self) -> str:
        return f"Amqp(exchange={self._exchange!r}, routing_key={self._routing_key!r})"

    def __call__(self, /, **args: Any) -> None:
        from pika import BasicProperties, DeliveryMode
        from pika.exceptions import UnroutableError

        facts = run_facts()
        body = encode(facts | {"args": args}).encode()
        properties = BasicProperties(
            content_type="application/json", delivery_mode=DeliveryMode.Persistent, message_id=str(facts["run_id"])
        )
        with open_channel(self._broker) as channel:
            channel.confirm_delivery()
            try:
                channel.basic_publish(self._exchange, self._routing_key, body, properties, mandatory=True)
            except UnroutableError:
                raise BrokerError(f"no queue takes the messages of {self!r}") from None
