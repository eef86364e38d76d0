"""Connects to MySQL or MariaDB, given options as hosts and other drivers spell them."""

import ssl
from typing import Any

from tocsin.errors import BadInput, unknown
from tocsin.store.dialects.server import Options, as_flag, flag, keep_known
from tocsin.store.dialects.sql import query

MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_NAMES = {"db": "database", "passwd": "password", "socket": "unix_socket", "sslmode": "ssl_mode"}
_MODE_NAMES = {"disable": "disabled", "prefer": "preferred", "require": "required", "verify_full": "verify_identity"}
_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")
_KNOWN = (
    *("host", "port", "unix_socket", "bind_address", "user", "password", "database", "program_name", "client_flag"),
    *("connect_timeout", "read_timeout", "write_timeout", "init_command", "sql_mode", "local_infile", "collation"),
    *("read_default_file", "read_default_group", "server_public_key", "auth_plugin_map", "max_allowed_packet"),
    *("ssl", "ssl_mode", *_FILES),
)
# Ours are fixed. The last chooses a way to sign in, which PyMySQL agrees with the server.
_IGNORED = ("charset", "use_unicode", "binary_prefix", "autocommit", "compress", "auth_plugin")
_FOUND_ROWS = 2  # an UPDATE counts the rows that it matched, which fencing relies on


def read(given: Options, *, strict: bool) -> Options:
    options = {name.lower().replace("-", "_"): value for name, value in given.items() if value is not None}
    options = {_NAMES.get(name, name): value for name, value in options.items() if name not in _IGNORED}
    if isinstance(options.get("ssl"), dict):
        parts = {"check_hostname": strict} | options.pop("ssl")  # other drivers than ours leave it off
        options = {f"ssl_{name}": value for name, value in parts.items()} | options
    if "," in options.get("host", ""):
        raise BadInput("bad store URL: MySQL takes one host, so name the one that takes writes, or a proxy")
    if options.get("host", "").startswith("/"):
        options["unix_socket"] = options.pop("host")
    if not str(options.get("collation")).startswith("utf8mb4"):
        options.pop("collation", None)
    if not strict:
        options.pop("client_flag", None)  # they would promise the server what only the other driver can do
    options["ssl_mode"] = _take_mode(options)
    return keep_known(options, _KNOWN, strict=strict)


def defaults(options: Options, timeout: int) -> Options:
    return {"connect_timeout": timeout}


def connect(options: Options, timeout: int) -> Any:
    import pymysql

    options = defaults(options, timeout) | options
    mode, files = options.pop("ssl_mode"), {name: options.pop(name) for name in _FILES if name in options}
    needs_tls = mode not in ("disabled", "preferred")
    if needs_tls and "ssl" not in options:
        options["ssl"] = _context(mode, files)
    if isinstance(password := options.get("password"), str) and max(password, default="") > "\xff":
        options["password"] = password.encode()  # PyMySQL would try Latin-1
    options |= {name: int(options[name]) for name in ("port", "max_allowed_packet") if name in options}
    options |= {"charset": "utf8mb4", "client_flag": options.get("client_flag", 0) | _FOUND_ROWS}
    # `connect_timeout` does not cover the greeting. After that, `store.deadlines` takes over.
    greeting = {"read_timeout": options["connect_timeout"]}
    raw = pymysql.connect(**options | greeting, ssl_disabled=mode == "disabled")
    raw._read_timeout = options.get("read_timeout")  # noqa: SLF001 - PyMySQL has no public way to change it
    if needs_tls and not isinstance(raw._sock, ssl.SSLSocket):  # noqa: SLF001 - nor to its socket
        raw.close()  # an older PyMySQL goes on in plain text
        raise ConnectionError("SSL is required but the server doesn't support it")
    return raw


def describe(raw: Any, native: Any, arguments: Options) -> Options | None:
    [(_, cipher)], [(database,)] = query(raw, "SHOW STATUS LIKE 'Ssl_cipher'"), query(raw, "SELECT DATABASE()")
    if cipher and not arguments:
        return None
    # Some drivers encrypt unasked, and ours may not.
    return arguments | {"db": database, "database": database} | ({"tls": True} if cipher else {})


def _take_mode(options: Options) -> str:
    """The one of `MODES` that the options ask for, in any of their spellings, which are taken out."""

    def take(name: str) -> bool | None:
        return flag(name, options.pop(name)) if name in options else None

    named = str(options.pop("ssl_mode", "")).lower().replace("-", "_")
    if (named := _MODE_NAMES.get(named, named)) and named not in MODES:
        raise BadInput(f"bad store URL: {unknown('ssl-mode', named, MODES)}")
    has_context = isinstance(options.get("ssl"), ssl.SSLContext)
    switch = "" if has_context else str(options.pop("ssl", "")).replace(" ", "")
    if as_flag(switch) is None and switch not in ("", '{"rejectUnauthorized":true}', '{"rejectUnauthorized":false}'):
        raise BadInput("bad store option ssl: give true or false, or use ssl-mode")
    accept, is_encrypted, is_off = options.pop("sslaccept", None), take("tls"), take("ssl_disabled")
    chain, identity, hostname = take("ssl_verify_cert"), take("ssl_verify_identity"), take("ssl_check_hostname")
    has_authority = bool(options.get("ssl_ca") or options.get("ssl_capath"))
    if named and named != "preferred":
        return "verify_ca" if named == "required" and has_authority else named  # as MySQL's own client reads it
    if is_off or as_flag(switch) is False:
        return "disabled"
    if identity or accept == "strict" or switch.endswith("true}"):
        return "verify_identity"
    if chain or (has_authority and chain is None):
        return "verify_ca" if chain or hostname is False or identity is False else "verify_identity"
    is_asked = has_context or switch or accept or is_encrypted or any(name in options for name in _FILES)
    return "required" if is_asked else "preferred"


def _context(mode: str, files: Options) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    try:
        if mode == "required":
            context.verify_mode = ssl.CERT_NONE
        elif "ssl_ca" in files or "ssl_capath" in files:
            context.load_verify_locations(files.get("ssl_ca"), files.get("ssl_capath"))
        else:
            context.load_default_certs()
        if "ssl_cert" in files:
            context.load_cert_chain(files["ssl_cert"], files.get("ssl_key"), files.get("ssl_key_password"))
        if "ssl_cipher" in files:
            context.set_ciphers(files["ssl_cipher"])
    except OSError as error:
        named = ", ".join(f"{name}={value}" for name, value in files.items() if name != "ssl_key_password")
        raise BadInput(f"bad TLS settings of the store ({named}): {error}") from None
    return context
