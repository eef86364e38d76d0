"""`tocsin web`, and the server behind `run --web`."""

import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from tocsin._util.extras import needs_extra
from tocsin._util.web_token import configured_token, new_token
from tocsin.cli.output import say
from tocsin.cli.targets import queries
from tocsin.errors import BadInput, TocsinError, short_repr

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = "8642"
_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})", re.ASCII)


def web(
    app: "Scheduler",
    address: Annotated[str, Argument(metavar="[HOST:]PORT", help="Where to listen; loopback by default.")] = (
        DEFAULT_PORT
    ),
) -> None:
    """Serve the dashboard, the JSON API and the metrics, without running any job."""
    queries(app).check_store()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(app, address):
        while True:
            threading.Event().wait(1)


@contextmanager
def serving(app: "Scheduler", address: str) -> Iterator[str]:
    """Serve the web application from a thread. Prints its link, and gives its address."""
    with needs_extra("web", "the dashboard"):
        import uvicorn

        from tocsin.web.access import Authenticator
        from tocsin.web.application import build

    configured = configured_token()
    token = configured or new_token()
    # No access log, since a link carries the token; no logging set-up, since the command has its own.
    config = uvicorn.Config(
        build(app, Authenticator(token, None)),
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    with _listen(address) as listener:
        url = _url(*listener.getsockname()[:2])
        thread = threading.Thread(target=server.run, args=([listener],), name="tocsin-web", daemon=True)
        thread.start()
        try:
            say(f"Dashboard: {url}/" + (" (sign in with TOCSIN_WEB_TOKEN)" if configured else f"?token={token}"))
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _listen(address: str) -> socket.socket:
    parts = _ADDRESS.fullmatch(address.strip())
    if parts is None or int(parts["port"]) > 65535:
        raise BadInput(f"bad web address {short_repr(address)}: give a port or HOST:PORT, such as 8642 or 0.0.0.0:8642")
    host, port = parts["v6"] or parts["host"] or LOOPBACK, int(parts["port"])
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if parts["v6"] else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise TocsinError(f"cannot serve the dashboard on {host}:{port}: {cause}") from None


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
