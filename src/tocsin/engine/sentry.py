"""Reports a failed run to Sentry, in a program that uses it. Before version 3, its SDK does that from the log."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def reported(message: str, exc_info: Any, facts: Mapping[str, object]) -> Iterator[None]:
    """Around logging the failure, which the SDK can still be set to report by itself."""
    sdk: Any = sys.modules.get("sentry_sdk")
    if not hasattr(sdk, "last_event_id") or sdk.VERSION.startswith(("1.", "2.")):
        yield
        return
    earlier = sdk.last_event_id()
    yield
    if sdk.last_event_id() == earlier:
        if exc_info is None:
            sdk.capture_message(message, "error", extras=dict(facts))
        else:
            sdk.capture_exception(exc_info, extras=dict(facts))
