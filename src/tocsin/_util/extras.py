"""Imports that need an optional extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from tocsin.errors import MissingExtra


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice on what to install."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"{feature} needs Tocsin's {extra!r} extra ({error.name or error} is missing): "
            f'install Tocsin again with it, as in pip install "/path/to/tocsin[{extra}]"'
        ) from error
