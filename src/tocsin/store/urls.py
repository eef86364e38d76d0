"""Reads the URL of a store, without ever showing its password."""

import re
from urllib.parse import quote, unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from tocsin.errors import BadInput, short_repr

EXAMPLES = "write it like sqlite:///tocsin.db, postgresql://host/database or mysql://host/database"
_HOSTS = re.compile(r"([\w+]+://(?:[^:/]*(?::[^@]*)?@)?)([^/?]*)(.*)", re.DOTALL)
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::([0-9]+))?")
_DECODES_PATHS = make_url("sqlite:///%41").database == "A"  # SQLAlchemy does from 2.1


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
    if before := re.match(r"""(["']|jdbc:|psql ["']?|[A-Z_]+=["']?)[\w+]+://""", text):
        raise BadInput(f"bad store URL: it starts with {before[1]!r}, which is no part of it; {EXAMPLES}")
    try:
        url = _with_hosts(text)
    except (ArgumentError, ValueError):
        raise BadInput(f"bad store URL {short_repr(_without_password(text))}: {EXAMPLES}") from None
    return url if _DECODES_PATHS or not url.database else url.set(database=unquote(url.database))


def as_text(url: URL) -> str:
    """What `parse_store_url` reads as this URL, with its password."""
    encoded = url if _DECODES_PATHS or not url.database else url.set(database=quote(url.database))
    return encoded.render_as_string(hide_password=False)


def name_of(url: URL) -> str:
    """For messages: with no password, and no option but those that say where the server is."""
    place = [f"{key}={','.join(url.normalized_query[key])}" for key in ("host", "port") if key in url.query]
    return url.set(query={}).render_as_string() + "?" * bool(place) + "&".join(place)


def _with_hosts(text: str) -> URL:
    """SQLAlchemy takes several hosts, or the path of a socket, only among the options."""
    parts = _HOSTS.fullmatch(text)
    if parts is None or not re.search(r"(?i),|^%2f", parts[2]):
        return make_url(text)
    url, hosts, ports = make_url(parts[1] + parts[3]), [], []
    for address in parts[2].split(","):
        if not (found := _HOST.fullmatch(address)):
            raise ValueError
        hosts.append(unquote(found[1] or found[2]))
        ports.append(found[3] or "")
    return url.update_query_dict({"host": ",".join(hosts)} | ({"port": ",".join(ports)} if any(ports) else {}))


def _without_password(text: str) -> str:
    """Text that is no URL, less whatever may be a password."""
    text = re.sub(r"(?is)((?:password|passwd|pwd)\s*=).*", r"\1***", text[:1000])
    return re.sub(r"(?s)^(\w[\w+]*:/+)?.*@", r"\1***@", text) if "@" in text else re.sub(r":(?!/).+", ":***", text)
