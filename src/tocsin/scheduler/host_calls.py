"""The calls on hosts."""

from functools import partial

from tocsin import ops
from tocsin._util.aio import awaitable
from tocsin.model.hosts import check_host
from tocsin.scheduler.base import Base


class HostCalls(Base):
    @awaitable
    def forget(self, host: str, *, actor: str | None = None) -> list[str]:
        """Retire the `each_host` jobs of a host that is gone for good, and return their names."""
        return self._backend.transact(partial(ops.hosts.forget, host=check_host(host), actor=actor))
