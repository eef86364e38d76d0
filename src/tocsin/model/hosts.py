"""The names of hosts, and of the jobs that each host has for itself."""

import socket
from functools import cache

from tocsin._util.sizes import Sizes
from tocsin.errors import BadInput, short_repr

MAX_HOST = 200


def check_host(name: object) -> str:
    checked = Sizes(max_name=MAX_HOST).name(name, "host")
    if "@" in checked:
        raise BadInput(f"bad host {short_repr(name)}: an @ separates a job's name from its host's, so it can have none")
    return checked


@cache
def system_host() -> str:
    """Asked once, so that an instance and its jobs agree on it even if the machine is renamed."""
    return socket.gethostname()[:MAX_HOST]


def without_pid(process: str) -> str:
    """Instances and runs give their host as `NAME:PID`."""
    return process.rpartition(":")[0]


def on_host(name: str, host: str) -> str:
    return f"{name}@{host}"


def host_of(name: str, policy: str) -> str | None:
    """The only host that may run a job, given its stored name and options. None for a job of all hosts."""
    return name.rpartition("@")[2] if '"each_host":true' in policy else None


def shared_name(name: str, policy: str) -> str:
    """The name that stands for this job and its like on the other hosts."""
    return name.rpartition("@")[0] if host_of(name, policy) else name
