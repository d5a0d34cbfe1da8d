"""uvicorn's HTTP/1.1 protocol, with a shortcut for inference and limits on slow clients.

A task and ASGI's messages cost more than a small model's whole call, so an ordinary inference
request goes from the parser straight to the gateway. Any other takes uvicorn's own path, which
ends at the same gateway. This leans on uvicorn's internals, which is why its version is capped.
"""

import asyncio
from functools import lru_cache
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from jitserve.api.codecs.messages import Headers, Reply
from jitserve.api.exchange import Exchange
from jitserve.api.gateway import Gateway
from jitserve.api.inference_routes import route_of_url
from jitserve.api.request_ids import request_id
from jitserve.api.statuses import message_reply

MAX_HEAD_BYTES = 64 << 10

_ONE_WRITE_BYTES = 64 << 10


class _Cycle:
    """Stands where uvicorn expects its record of the current request."""

    response_complete = response_started = disconnected = False
    message_event = asyncio.Event()  # uvicorn sets it, and nobody waits for it.

    def __init__(self, keep_alive: bool) -> None:
        self.keep_alive = keep_alive


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, gateway: Gateway, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._gateway = gateway
        self._has_cors = bool(gateway.settings.cors_origins)
        self._exchange: Exchange | None = None  # Until it is answered.
        self._own_cycle = _Cycle(True)
        self._takes_body = False  # Whether the body being parsed is the shortcut's.
        self._head_bytes: int | None = None  # While a head is being parsed.
        self._free_since = monotonic()
        self._unsent_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer is not None:
            self._timer.cancel()
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            exchange.abandon()

    def data_received(self, data: bytes) -> None:
        was_in_head = self._head_bytes is not None
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(400, "the request is not valid HTTP/1.1.")
        if was_in_head and self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse(431, f"the request's headers exceed {MAX_HEAD_BYTES} bytes.")

    def on_message_begin(self) -> None:
        self.url = b""
        self.headers = []
        self._head_bytes = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        parser = self.parser
        if parser.should_upgrade():
            return
        headers = dict(self.headers)
        route = route_of_url(self.url) if parser.get_method() == b"POST" else None
        if (
            route is None
            or (self.cycle is not None and not self.cycle.response_complete)
            or self.flow.write_paused
            or b"expect" in headers
            or (self._has_cors and b"origin" in headers)
        ):
            self._start_asgi(headers)
            return
        keep_alive = parser.should_keep_alive() and not self.server_state.lame_duck
        cycle = self._own_cycle = _Cycle(keep_alive)
        self.cycle = cycle  # type: ignore[assignment]
        self._takes_body = True
        exchange = self._gateway.open(route, headers, self._respond)
        if not cycle.response_complete:
            self._exchange = exchange

    def on_body(self, body: bytes) -> None:
        if not self._takes_body:
            super().on_body(body)
        elif self._exchange is not None:
            self._exchange.feed(body)

    def on_message_complete(self) -> None:
        if self._takes_body:
            self._takes_body = False
            if self._exchange is not None:
                self._exchange.end()
            elif not self._own_cycle.keep_alive:
                self.transport.close()
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._free_since = monotonic()
        if self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()
        if self.pipeline and not self.transport.is_closing():
            self._start_asgi_task(*self.pipeline.pop())

    def _start_asgi(self, headers: dict[bytes, bytes]) -> None:
        url, listed = self.url, self.headers
        super().on_message_begin()
        self.url = url
        self.headers += listed
        self.expect_100_continue = headers.get(b"expect", b"").lower() == b"100-continue"
        super().on_headers_complete()

    def _respond(self, reply: Reply, request_id: bytes) -> None:
        cycle, self._exchange = self._own_cycle, None
        cycle.response_complete = True
        if self.transport.is_closing():
            return
        self._write(reply, request_id, cycle.keep_alive)
        # Closing on a caller who is still sending would lose the reply, so the body is read first.
        if not cycle.keep_alive and not self._takes_body:
            self.transport.close()
        self.on_response_complete()

    def _write(self, reply: Reply, request_id: bytes, keep_alive: bool) -> None:
        status, body, headers = reply
        head = b"%b%bcontent-length: %d\r\nx-request-id: %b\r\n\r\n" % (
            _start_of_head(status, keep_alive, *self.server_state.default_headers),
            _header_lines(headers),
            len(body),
            request_id,
        )
        if len(body) <= _ONE_WRITE_BYTES:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))

    def _refuse(self, status: int, message: str) -> None:
        if not self.transport.is_closing():
            self._write(message_reply(status, message), request_id(None), keep_alive=False)
            self.transport.close()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 this way. The parser stops there, so start it afresh."""
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":
            self._refuse(405, "got CONNECT, but this is not a proxy.")
            return
        kept = tuple(header for header in self.headers if header[0] != b"upgrade")
        lines = b"".join(b"%b: %b\r\n" % header for header in kept)
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version.encode(), lines))
        if rest and not self.transport.is_closing():
            self.data_received(rest)

    def _close_if_idle(self) -> None:
        """Also ends a head that never completes, and a reply that is never read."""
        timeout = self._gateway.settings.idle_timeout
        unsent, now = self.transport.get_write_buffer_size(), monotonic()
        is_busy = self.cycle is not None and not self.cycle.response_complete
        if unsent != self._unsent_bytes or (is_busy and not unsent):
            self._free_since = now
        self._unsent_bytes = unsent
        if (remaining := self._free_since + timeout - now) > 0:
            self._timer = self.loop.call_later(remaining + 0.01, self._close_if_idle)
        elif unsent:
            self.transport.abort()
        else:
            self.transport.close()


@lru_cache(maxsize=32)
def _start_of_head(status: int, keep_alive: bool, *defaults: tuple[bytes, bytes]) -> bytes:
    connection = (b"connection", b"keep-alive" if keep_alive else b"close")
    return STATUS_LINE[status] + _header_lines((*defaults, connection))


@lru_cache(maxsize=256)
def _header_lines(headers: Headers) -> bytes:
    return b"".join(b"%b: %b\r\n" % header for header in headers)
