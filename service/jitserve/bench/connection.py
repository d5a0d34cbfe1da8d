"""One HTTP/1.1 connection that sends the same bytes again and again.

It works by callbacks, and reads only the status of a reply: a task or an HTTP library would cost
more than a fast server needs to answer.
"""

import asyncio
import errno
import ssl
from collections.abc import Callable
from typing import NamedTuple, cast

import httptools

_KEPT_OF_AN_ERROR = 1000


class Failure(NamedTuple):
    kind: str
    detail: str | bytes = ""


class Endpoint(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None
    message: bytes


class Connection:
    """Carries one request at a time, and connects again whenever it has to."""

    def __init__(self, endpoint: Endpoint, ended: Callable[["Connection", Failure | None], None]):
        self.since: float | None = None
        """The moment from which the request in progress counts, or None while idle."""
        self.ended = ended
        self.socket: _Socket | None = None
        self._endpoint = endpoint
        self._connecting: asyncio.Task[None] | None = None

    def send(self, since: float) -> None:
        self.since = since
        if (socket := self.socket) is not None and not socket.transport.is_closing():
            socket.transport.write(self._endpoint.message)
        else:
            self.drop()
            self._connecting = asyncio.create_task(self._connect())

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
        host, port, tls, message = self._endpoint
        loop = asyncio.get_running_loop()
        try:
            _, socket = await loop.create_connection(lambda: _Socket(self), host, port, ssl=tls)
        except OSError as error:
            self._connecting = None
            is_ours = error.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)
            self.fail(Failure("out of sockets" if is_ours else "connect", str(error)))
            return
        self._connecting, self.socket = None, socket
        if socket.transport.is_closing():
            self.fail(Failure("closed", "the server closed a new connection"))
        else:
            socket.transport.write(message)


class _Socket(asyncio.Protocol):
    """Says nothing once its connection has dropped it. httptools calls the `on_` methods."""

    transport: asyncio.Transport

    def __init__(self, owner: Connection) -> None:
        self._owner = owner
        self._parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type, unused-ignore]
        self._status = 0
        self._has_length = self._is_complete = self._stays_open = False
        self._error_body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        owner = self._owner
        if owner.socket is not self:
            self.transport.abort()
        elif owner.since is None:  # Such as a 408 for an idle connection.
            owner.drop()
        else:
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                owner.fail(Failure("bad reply", f"the reply is not HTTP/1.1: {error}"))
                return
            if self._is_complete:
                self._finish()

    def connection_lost(self, error: Exception | None) -> None:
        if self._owner.socket is not self:
            return
        if error is None and self._status >= 200 and not self._has_length:
            self._stays_open = False
            self._finish()  # Closing is how such a reply ends.
        else:
            cause = str(error or "") or "the connection closed before the whole reply"
            self._owner.fail(Failure("closed", cause))

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._has_length and name.lower() in (b"content-length", b"transfer-encoding"):
            self._has_length = True

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self._stays_open = self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        if self._status != 200 and len(self._error_body) < _KEPT_OF_AN_ERROR:
            self._error_body += chunk[:_KEPT_OF_AN_ERROR]

    def on_message_complete(self) -> None:
        self._is_complete = self._status >= 200  # A 1xx has the real reply behind it.

    def _finish(self) -> None:
        failure = None
        if self._status != 200:
            failure = Failure(f"HTTP {self._status}", self._error_body)
            self._error_body = b""
        # A server that answers before it has read the body would let requests pile up here.
        if not self._stays_open or self.transport.get_write_buffer_size():
            self._owner.drop()
        self._status = 0
        self._has_length = self._is_complete = False
        self._owner.ended(self._owner, failure)
