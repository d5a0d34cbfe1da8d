"""The HTTP/1.1 side of a `Connection`."""

import asyncio
from typing import cast

import httptools

from jitserve.bench.connection import Connection, Failure
from jitserve.bench.events import ServerSentEvents
from jitserve.bench.script import Script
from jitserve.wire.events import MEDIA_TYPE

_KEPT_OF_AN_ERROR = 1000
_EVENTS = MEDIA_TYPE.encode()


class HttpSocket(asyncio.Protocol):
    """httptools calls the `on_` methods."""

    transport: asyncio.Transport

    def __init__(self, script: Script, owner: Connection) -> None:
        self._script = script
        self._owner = owner
        self._parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type, unused-ignore]
        self._status = 0
        self._has_length = self._is_complete = self._stays_open = False
        self._error_body = b""
        self._events: ServerSentEvents | None = None

    def send(self) -> bool:
        if self.transport.is_closing():
            return False
        self.transport.write(self._script.message(self._owner.number, self._owner.streak))
        return True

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
        elif value.startswith(_EVENTS) and name.lower() == b"content-type":
            self._events = ServerSentEvents(self._owner.note_event)

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self._stays_open = self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        if self._events is not None:
            self._events.feed(chunk)
        elif self._status != 200 and len(self._error_body) < _KEPT_OF_AN_ERROR:
            self._error_body += chunk[:_KEPT_OF_AN_ERROR]

    def on_message_complete(self) -> None:
        self._is_complete = self._status >= 200  # A 1xx has the real reply behind it.

    def _finish(self) -> None:
        events, self._events = self._events, None
        failure = events.failure if events else None
        if self._status != 200:
            failure = Failure(f"HTTP {self._status}", self._error_body)
            self._error_body = b""
        # A server that answers before it has read the body would let requests pile up here.
        if not self._stays_open or self.transport.get_write_buffer_size():
            self._owner.drop()
        self._status = 0
        self._has_length = self._is_complete = False
        self._owner.ended(self._owner, failure)
