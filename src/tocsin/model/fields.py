"""The pydantic field types that options, settings and limits share."""

from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from tocsin._util.times import format_duration, parse_duration
from tocsin.errors import BadInput, short_repr


def span(at_least: str = "0s") -> PlainValidator:
    floor = parse_duration(at_least)

    def read(value: object) -> timedelta:
        duration = parse_duration(value)
        if duration < floor:
            raise BadInput(f"{short_repr(value)} is shorter than {at_least}")
        return duration

    return PlainValidator(read)


Span = Annotated[timedelta, span(), PlainSerializer(format_duration)]
PositiveSpan = Annotated[timedelta, span("1ms"), PlainSerializer(format_duration)]
LeaseSpan = Annotated[timedelta, span("500ms"), PlainSerializer(format_duration)]
AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
