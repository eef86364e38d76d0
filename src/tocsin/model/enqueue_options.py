"""The options for one enqueued run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tocsin._util.sizes import Sizes, is_name
from tocsin._util.times import (
    Duration,
    Instant,
    is_instant,
    micros,
    parse_duration,
    parse_instant,
    parse_zone,
    to_micros,
)
from tocsin.errors import BadInput, TooLarge, short_repr
from tocsin.model.policy import MAX_PRIORITY, RUN_OPTIONS, check_options, options_text
from tocsin.model.queues import check_name
from tocsin.model.retry import Retry

MAX_TAGS, MAX_TAG = 10, 100


class EnqueueOptions(NamedTuple):
    """As the caller gives them."""

    at: Instant | None = None
    delay: Duration | None = None
    priority: int | None = None
    key: str | None = None
    queue: str | None = None
    timeout: Duration | None = None
    retry: Retry | int | Mapping[str, Any] | None = None
    expires: Duration | Instant | None = None
    tags: Sequence[str] | None = None
    debounce: Duration | None = None
    max_wait: Duration | None = None


class Placement(NamedTuple):
    """The same, checked. Instants and durations are microseconds."""

    at: int | None = None
    delay: int = 0
    priority: int | None = None
    key: str | None = None
    queue: str | None = None
    policy: str | None = None
    expires_at: int | None = None
    expires_in: int | None = None
    tags: tuple[str, ...] = ()
    debounces: bool = False  # by `delay`
    max_wait: int | None = None


_NO_OPTIONS, _PLAIN = EnqueueOptions(), Placement()


def check_enqueue_options(given: EnqueueOptions, tz: str, sizes: Sizes) -> Placement:
    if given == _NO_OPTIONS:
        return _PLAIN
    _check_combination(given)
    if given.priority is not None and (type(given.priority) is not int or abs(given.priority) > MAX_PRIORITY):
        raise BadInput(f"bad priority {short_repr(given.priority)}: give a whole number within ±{MAX_PRIORITY:,}")

    def instant(value: object, what: str) -> int | None:
        return None if value is None else to_micros(parse_instant(value, parse_zone(tz), what))

    def duration(value: object, what: str) -> int | None:
        return None if value is None else micros(parse_duration(value, what))

    own = {key: value for key, value in (("timeout", given.timeout), ("retry", given.retry)) if value is not None}
    expires = given.expires
    return Placement(
        at=instant(given.at, "at"),
        delay=duration(given.delay, "delay") or duration(given.debounce, "debounce") or 0,
        priority=given.priority,
        key=None if given.key is None else sizes.name(given.key, "key"),
        queue=None if given.queue is None else check_name(given.queue),
        policy=options_text(check_options(own, "this run", RUN_OPTIONS)) if own else None,
        expires_at=instant(expires, "expires") if is_instant(expires) else None,
        expires_in=None if is_instant(expires) else duration(expires, "expires"),
        tags=() if given.tags is None else _read_tags(given.tags),
        debounces=given.debounce is not None,
        max_wait=duration(given.max_wait, "max_wait"),
    )


def _check_combination(given: EnqueueOptions) -> None:
    if given.at is not None and given.delay is not None:
        raise BadInput("give at= or delay=, not both")
    if given.debounce is None and given.max_wait is not None:
        raise BadInput("max_wait= limits a debounce=, so give that too")
    if given.debounce is not None and given.key is None:
        raise BadInput("debounce= needs a key=, which says what calls belong together")
    if given.debounce is not None and (given.at, given.delay) != (None, None):
        raise BadInput("debounce= sets when the run is due, so it takes no at= or delay=")


def _read_tags(tags: Any) -> tuple[str, ...]:
    if isinstance(tags, set | frozenset):
        tags = sorted(tags, key=str)
    listed = tags if isinstance(tags, list | tuple) else [tags]
    if len(listed) > MAX_TAGS:
        raise TooLarge(f"a run takes up to {MAX_TAGS} tags, not {len(listed):,}")
    for tag in listed:
        if not is_name(tag) or len(tag) > MAX_TAG:
            raise BadInput(
                f"bad tag {short_repr(tag)}: give text of up to {MAX_TAG} characters, with no blanks around it"
            )
    return tuple(dict.fromkeys(listed))
