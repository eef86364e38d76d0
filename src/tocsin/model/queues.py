"""The names of queues and pools, and which queues an instance serves."""

import re
from collections.abc import Mapping
from math import inf

from tocsin._util.sizes import is_name
from tocsin.errors import BadInput, short_repr

MAX_QUEUE_NAME = 100
OTHERS = "*"
Served = dict[str, int | None]  # by queue: the most slots that it may take, or none for no limit of its own


def check_name(name: object, what: str = "queue") -> str:
    if not isinstance(name, str) or not is_name(name) or len(name) > MAX_QUEUE_NAME or set(name) & set(",:*"):
        advice = f"give up to {MAX_QUEUE_NAME} characters, with no comma, colon or *, and no blanks around them"
        raise BadInput(f"bad {what} {short_repr(name)}: {advice}")
    return name


def read_served(value: object) -> Served:
    """From a dict, a list of names, or text such as "mail:20,ocr:0,*"."""
    if isinstance(value, str):
        value = [part for part in value.split(",") if part.strip()]
    if isinstance(value, list | tuple) and all(isinstance(part, str) for part in value):
        pairs = [*map(_read_pair, value)]
    elif isinstance(value, Mapping):
        pairs = [*value.items()]
    else:
        pairs = []
    if not pairs:
        raise BadInput(f"{short_repr(value)} names no queue: write it like 'mail:20,*'")
    served: Served = {}
    for name, most in pairs:
        if name in served:
            raise BadInput(f"the queue {name!r} is given twice")
        served[name if name == OTHERS else check_name(name)] = _read_slots(name, most)
    return served


def _read_pair(text: str) -> tuple[str, str | None]:
    name, colon, most = (part.strip() for part in text.partition(":"))
    # Taken for a name, "mail=2" would leave the instance serving a queue that does not exist.
    meant, equals, slots = (part.strip() for part in name.rpartition("="))
    if equals and slots.isdigit() and not colon:
        pair = f"{meant}:{slots}"
        raise BadInput(f"bad queue {short_repr(name)}: its slots follow a colon, as in {short_repr(pair)}")
    return name, most if colon else None


def _read_slots(name: str, most: object) -> int | None:
    if isinstance(most, str) and re.fullmatch(r"[0-9]{1,9}", most):
        return int(most)
    if most is None or (type(most) is int and most >= 0):
        return most
    raise BadInput(f"bad slots {short_repr(most)} for the queue {short_repr(name)}: give a whole number, 0 or more")


def served_text(served: Served | None) -> str:
    """As `--queues` takes it. Empty for an instance that serves all."""
    return ",".join(name if most is None else f"{name}:{most}" for name, most in (served or {}).items())


def slots_for(served: Served | None, queue: str) -> float:
    most = None if served is None else served.get(queue, served.get(OTHERS, 0))
    return inf if most is None else most
