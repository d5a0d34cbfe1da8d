"""One connection that sends request after request.

It works by callbacks, and reads only the status of a reply: a task or an HTTP library would cost
more than a fast server needs to answer.
"""

import asyncio
import errno
import ssl
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol


class Failure(NamedTuple):
    kind: str
    detail: str | bytes = ""


class Socket(Protocol):
    """An asyncio protocol that tells its `Connection` of each reply, until that has dropped it."""

    transport: asyncio.Transport

    def send(self) -> bool:
        """False if it can take no more requests."""


OpenSocket = Callable[["Connection"], Any]
"""Makes a `Socket` that knows the request."""


class Endpoint(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None
    open_socket: OpenSocket


class Connection:
    """Carries one request at a time, and connects again whenever it has to."""

    def __init__(
        self,
        endpoint: Endpoint,
        ended: Callable[["Connection", Failure | None], None],
        number: int = 0,
    ) -> None:
        self.number = number
        self.streak = 0
        """How many of its requests have succeeded since the last failure."""
        self.since: float | None = None
        """The moment from which the request in progress counts, or None while idle."""
        self.event_times: list[float] = []
        """When each value of that request's stream came."""
        self.ended = ended
        self.socket: Socket | None = None
        self._endpoint = endpoint
        self._connecting: asyncio.Task[None] | None = None

    def send(self, since: float) -> None:
        self.since = since
        self.event_times.clear()
        if self.socket is None or not self.socket.send():
            self.drop()
            self._connecting = asyncio.create_task(self._connect())

    def note_event(self) -> None:
        self.event_times.append(perf_counter())

    def drop(self) -> None:
        """Close the socket, without a word to `ended`."""
        if self._connecting is not None:
            self._connecting.cancel()
        if self.socket is not None:
            self.socket.transport.abort()
        self.socket = self._connecting = None

    def fail(self, failure: Failure) -> None:
        self.drop()
        if self.since is not None:
            self.ended(self, failure)

    async def _connect(self) -> None:
        host, port, tls, open_socket = self._endpoint
        loop = asyncio.get_running_loop()
        try:
            _, socket = await loop.create_connection(lambda: open_socket(self), host, port, ssl=tls)
        except OSError as error:
            self._connecting = None
            is_ours = error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)
            self.fail(Failure("out of sockets" if is_ours else "connect", str(error)))
            return
        self._connecting, self.socket = None, socket
        if not socket.send():
            self.fail(Failure("closed", "the server closed a new connection"))
