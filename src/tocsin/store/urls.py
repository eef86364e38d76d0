"""Reads the URL of a store, without ever showing its password."""

import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from tocsin.errors import BadInput, short_repr

EXAMPLES = "write it like sqlite:///tocsin.db, postgresql://host/database or mysql://host/database"


def parse_store_url(store: object) -> URL:
    if isinstance(engine_url := getattr(store, "url", store), URL):
        return engine_url
    if not isinstance(store, str):
        raise BadInput(f"bad store of type {type(store).__name__}: give a URL, a SQLAlchemy Engine or 'memory'")
    text = store.strip()
    if text.lower() == "memory":
        return make_url("sqlite://")
    # The rest of such a password would be taken for the host or the database, and shown in messages.
    if re.match(r"[^/]*//[^:/]*:[^@]*@[^=]*@", text):
        raise BadInput("bad store URL: write an @ in the password as %40")
    try:
        return make_url(text)
    except (ArgumentError, ValueError):
        raise BadInput(f"bad store URL {short_repr(_without_password(text))}: {EXAMPLES}") from None


def _without_password(text: str) -> str:
    """Text that is no URL, less whatever may be a password."""
    text = re.sub(r"(?is)((?:password|passwd|pwd)\s*=).*", r"\1***", text[:1000])
    return re.sub(r"(?s)^(\w[\w+]*:/+)?.*@", r"\1***@", text) if "@" in text else re.sub(r":(?!/).+", ":***", text)
