"""A TCP proxy on loopback that can break, hold up or slow what passes through it."""

import re
import socket
import threading
import time
from contextlib import contextmanager, suppress

from sqlalchemy import make_url

COMMIT = rb"COMMIT\b(?!TED)"
SILENT_SECONDS = 10  # before one end of a silent connection learns that the other has closed it


class Proxy:
    """`url` leads through the proxy to where the given one does."""

    def __init__(self, url, default_port=None):
        address = make_url(url)
        self._upstream = address.host, address.port or default_port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = address.set(host="127.0.0.1", port=self._server.getsockname()[1]).render_as_string(False)
        self._sockets = set()
        self._silent = set()
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._delay = 0
        self._traps = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        _hang_up(self._server, *self._sockets)
        self._server.close()
        self._flowing.set()

    @contextmanager
    def cut(self):
        """Every connection breaks, and so does each new one."""
        self._refusing = True
        _hang_up(*self._sockets)
        try:
            yield
        finally:
            self._refusing = False

    @contextmanager
    def stalled(self):
        """Nothing passes and nobody is told; afterwards it all arrives."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    @contextmanager
    def slowed(self, seconds):
        self._delay = seconds
        try:
            yield
        finally:
            self._delay = 0

    def go_silent(self):
        """The connections so far stay open and never pass anything again. New ones work."""
        self._silent |= self._sockets

    def drop_after(self, statement, until=lambda: None):
        """When a client next sends this: wait for `until()`, hang up on the client, and deliver it all the same.

        Returns an event that is set on delivery.
        """
        return self._arm(statement, until, drops=True)

    def hold_reply(self, statement, until):
        """When a client next sends this, deliver it at once, but its reply only after `until()`."""
        return self._arm(statement, until, drops=False)

    def disarm(self):
        self._traps = []

    def _arm(self, statement, until, drops):
        delivered = threading.Event()
        self._traps = [(re.compile(statement), until, delivered, drops)]
        return delivered

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._server.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            if not self._refusing:
                holds = []
                replies = threading.Thread(target=self._replies, args=[server, client, holds], daemon=True)
                replies.start()
                self._requests(client, server, holds)
                replies.join()
            self._sockets -= {client, server}
            self._silent -= {client, server}

    def _requests(self, client, server, holds):
        with self._ending(server):
            for data in self._arriving(client):
                _, until, delivered, drops = self._spring(data) or (None,) * 4
                if drops:
                    until()
                    _hang_up(client)
                elif until:
                    holds.append(until)
                server.sendall(data)
                if delivered:
                    delivered.set()
                if drops:
                    break

    def _replies(self, server, client, holds):
        with self._ending(client):
            for data in self._arriving(server):
                while holds:
                    holds.pop()()
                client.sendall(data)

    def _arriving(self, source):
        while data := source.recv(65536):
            self._flowing.wait()
            if self._delay:
                time.sleep(self._delay)
            if source not in self._silent:
                yield data

    @contextmanager
    def _ending(self, sink):
        with suppress(OSError):
            yield
        self._flowing.wait()
        if sink in self._silent:
            time.sleep(SILENT_SECONDS)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _spring(self, data):
        traps = self._traps
        with suppress(IndexError):  # there is none, or another connection was quicker
            return traps.pop() if traps[0][0].search(data) else None


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
