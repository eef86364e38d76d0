"""Connects to PostgreSQL, given options as hosts and other drivers spell them."""

import os
import ssl
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from tocsin.errors import BadInput
from tocsin.store.dialects.server import Options, as_flag, flag, keep_known
from tocsin.store.dialects.sql import query

_NAMES = {"database": "dbname", "ssl_context": "ssl", "currentSchema": "schema"}
# Beside libpq's: `session` has settings to make after connecting, and `authorities` certificates to trust.
_OURS = ("context", "prepare_threshold", "session", "authorities")
_SESSION = """SELECT name, current_setting(name) FROM pg_settings
    WHERE source IN ('client', 'session') AND context IN ('user', 'superuser')
        AND name <> 'client_encoding' AND strpos(name, 'transaction_') <> 1
    UNION ALL SELECT 'role', current_setting('role')"""


def read(given: Options, *, strict: bool) -> Options:
    from psycopg import pq
    from psycopg.conninfo import conninfo_to_dict

    options = {_NAMES.get(name, name): value for name, value in given.items() if value is not None}
    options = conninfo_to_dict(options.pop("dsn", "")) | options
    if not strict:
        options.pop("context", None)  # the adapters of another engine
    for name in ("host", "port"):
        if isinstance(options.get(name), list | tuple):
            options[name] = ",".join(map(str, options[name]))
    if path := options.pop("unix_sock", None):
        options |= {"host": str(Path(path).parent), "port": Path(path).suffix[1:]}
    if callable(options.get("password")):
        options["password"] = _called(options["password"])
    if "ssl" in options:
        options = _tls(options.pop("ssl"), from_url=strict) | options
    if options.pop("direct_tls", None):
        options["sslnegotiation"] = "direct"
    if options.get("sslmode") == "no-verify":
        options["sslmode"] = "require"
    if schema := options.pop("schema", None):
        escaped = str(schema).replace("\\", "\\\\").replace(" ", "\\ ")
        options["options"] = f"{options.get('options', '')} -c search_path={escaped}".strip()
    # Only whether to prepare at all is the user's choice, and 0 is how JDBC's users say no.
    threshold = str(options.pop("prepare_threshold", given.get("prepare_threshold", 5))).lower()
    if not threshold.isdecimal() and threshold != "none":
        raise BadInput("bad store option prepare_threshold: give a number, or none")
    is_pooled = flag("pgbouncer", options.pop("pgbouncer", False))
    known = [*(option.keyword.decode() for option in pq.Conninfo.get_defaults()), *_OURS]
    never = {"prepare_threshold": None} if is_pooled or threshold in ("0", "none") else {}
    return keep_known(options, known, strict=strict) | never


def defaults(options: Options, timeout: int) -> Options:
    chosen: Options = {"connect_timeout": timeout, "client_encoding": "utf8", "tcp_user_timeout": 20_000}
    chosen |= {"keepalives_idle": 10, "keepalives_interval": 3, "keepalives_count": 3}
    if "," in str(options.get("host") or os.environ.get("PGHOST")) and "PGTARGETSESSIONATTRS" not in os.environ:
        chosen["target_session_attrs"] = "read-write"
    return chosen


def connect(options: Options, timeout: int) -> Any:
    import psycopg

    options = defaults(options, timeout) | options | {"client_encoding": "utf8", "autocommit": True}
    session = options.pop("session", {})
    with ExitStack() as stack:
        if authorities := options.pop("authorities", None):  # libpq reads them only from a file
            options["sslrootcert"] = file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "root.crt"
            file.write_text(authorities)
        raw = psycopg.connect(**options)
    try:
        for name, value in session.items():
            change = "SELECT set_config(%(name)s, %(value)s, false) WHERE current_setting(%(name)s) <> %(value)s"
            raw.execute(change, {"name": name, "value": value}, prepare=False)
    except BaseException:
        raw.close()
        raise
    return raw


def describe(raw: Any, native: Any, arguments: Options) -> Options | None:
    found = arguments | {"session": dict(map(tuple, query(raw, _SESSION)))}
    if info := getattr(native, "info", None):  # psycopg or psycopg2, which keep what they were given
        made_with = {} if arguments else {"dsn": getattr(native, "dsn", None) or info.dsn}
        return found | made_with | {"password": info.password or None}
    is_hidden = not arguments and query(raw, "SELECT 1 FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl")
    return None if is_hidden else found


def find_tables_by_url(url: URL, options: Options, timeout: int) -> Options:
    import psycopg

    def has_tables(changes: Options) -> bool:
        with closing(connect(options | changes, timeout)) as raw:
            return query(raw, "SELECT to_regclass('tocsin_version')") != [(None,)]

    database = url.database or options.get("dbname")
    by_url: Options = {"dbname": database, "options": url.query.get("options"), "session": {}}
    if has_tables({}):
        return {}
    try:
        return by_url if has_tables(by_url) else {}
    except psycopg.OperationalError:
        if database == options.get("dbname"):
            raise
        return {}  # the URL names a database that the engine never uses


def _tls(value: Any, *, from_url: bool) -> Options:
    if value is True and not from_url:
        value = ssl.create_default_context()  # as asyncpg reads it
    if not isinstance(value, ssl.SSLContext):
        mode = getattr(value, "name", str(value)).replace("_", "-")
        return {"sslmode": {True: "require", False: "disable", None: mode}[as_flag(value)]}
    found = {"sslmode": "require"}
    if value.minimum_version == ssl.TLSVersion.TLSv1_3:
        found["ssl_min_protocol_version"] = "TLSv1.3"
    if value.verify_mode == ssl.CERT_NONE:
        return found
    authorities = "".join(map(ssl.DER_cert_to_PEM_cert, value.get_ca_certs(binary_form=True)))
    if not authorities or value.verify_flags & ssl.VERIFY_CRL_CHECK_LEAF:
        raise BadInput(
            "bad store: Tocsin cannot read which certificates the engine's SSLContext trusts, so give it a URL with "
            "sslmode and sslrootcert instead"
        )
    return found | {"sslmode": "verify-full" if value.check_hostname else "verify-ca", "authorities": authorities}


def _called(function: Any) -> Any:
    """asyncpg takes a function for the password, which may be async."""
    from sqlalchemy.util import await_only

    return await_only(value) if hasattr(value := function(), "__await__") else value
