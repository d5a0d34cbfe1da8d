"""uvicorn's HTTP/1.1 protocol, with a shortcut for inference and limits on slow clients.

A task and ASGI's messages cost more than a small model's whole call, so an ordinary inference
request goes from the parser straight to the gateway. Any other takes uvicorn's own path, which
ends at the same gateway. This leans on uvicorn's internals, which is why its version is capped.
"""

import asyncio
from collections.abc import Iterable
from itertools import chain
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from jitserve.api.codecs.messages import Headers, Reply
from jitserve.api.direct_reading import DirectReader
from jitserve.api.exchange import Exchange
from jitserve.api.gateway import Gateway
from jitserve.api.inference_routes import Route, route_of_url
from jitserve.api.request_ids import request_id
from jitserve.api.statuses import message_reply

MAX_HEAD_BYTES = 64 << 10

_ONE_WRITE_BYTES = 64 << 10
_SMALL_REQUEST_BYTES = 32 << 10
_GOODBYE_SECONDS = 0.5
_SHORT_PIPELINE = 16
_MOST_HEADS = 1024
_LONGEST_KEPT_HEAD = 2048

# Callers repeat their heads byte for byte, so what the parser made of each is kept:
# its route, its headers and the length of its body.
_known_heads: dict[bytes, tuple[Route, dict[bytes, bytes], int]] = {}


class _Cycle:
    """Stands where uvicorn expects its record of the current request."""

    message_event = asyncio.Event()  # uvicorn sets it, and nobody waits for it.

    def __init__(self) -> None:
        self.response_complete = self.response_started = self.disconnected = False
        self.keep_alive = True


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, gateway: Gateway, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._gateway = gateway
        self._has_cors = bool(gateway.settings.cors_origins)
        self._exchange: Exchange | None = None  # Until it is answered.
        self._own_cycle = _Cycle()
        self._running_cycle: Any = None  # uvicorn knows only the last one that it parsed.
        self._takes_body = False  # Whether the body being parsed is the shortcut's.
        self._head_bytes: int | None = None  # While a head is being parsed.
        self._between_requests = True
        self._new_head = b""  # What the parser is reading, if it may be worth keeping.
        self._last_form: object = None
        self._last_defaults: object = None
        self._head_start = b""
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
        if (cycle := self._running_cycle) is not None and not cycle.response_complete:
            cycle.disconnected = True
            cycle.message_event.set()
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            exchange.abandon()

    def shutdown(self) -> None:
        super().shutdown()
        self._stop_waiting_for_goodbye()

    def data_received(self, data: bytes) -> None:
        if self._between_requests and len(data) <= _SMALL_REQUEST_BYTES:
            head, _, body = data.partition(b"\r\n\r\n")
            known = _known_heads.get(head)
            if known is None:
                self._new_head = head if body and len(head) <= _LONGEST_KEPT_HEAD else b""
            elif len(body) == known[2] and self._is_free():
                self._open(known[0], known[1], True, body)
                return
        self._parse(data)
        self._new_head = b""
        if self._takes_body and self._exchange is not None and self.scheme == "http":
            self._read_directly(self._exchange)

    def _parse(self, data: bytes) -> None:
        was_in_head = self._head_bytes is not None
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            if self._is_answering_another():
                self.cycle.keep_alive = False
            else:
                self._refuse(400, "the request is not valid HTTP/1.1.")
        if was_in_head and self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse_long_head()

    def _is_answering_another(self) -> bool:
        is_at_start = self._between_requests or self._head_bytes is not None
        return is_at_start and self.cycle is not None and not self.cycle.response_complete

    def _read_directly(self, exchange: Exchange) -> None:
        if room := exchange.room():
            self.transport.set_protocol(
                DirectReader(self, exchange, len(room), self._resume_parsing)
            )

    def _resume_parsing(self) -> None:
        self.transport.set_protocol(self)
        self.parser = httptools.HttpRequestParser(self)
        self.on_message_complete()

    def on_message_begin(self) -> None:
        self.url = b""
        self.headers = []
        self._head_bytes = 0
        self._between_requests = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, head = self.parser, self._new_head
        self._head_bytes, self._new_head = None, b""
        if len(self.url) + sum(map(len, chain.from_iterable(self.headers))) > MAX_HEAD_BYTES:
            self._refuse_long_head()
            raise ValueError  # Stops the parser.
        if parser.should_upgrade():
            return
        headers = dict(self.headers)
        route = route_of_url(self.url) if parser.get_method() == b"POST" else None
        is_unusual = b"expect" in headers or (self._has_cors and b"origin" in headers)
        if route is None or is_unusual or not self._is_free():
            self._start_asgi(headers)
            return
        keep_alive = parser.should_keep_alive()
        if keep_alive and head.startswith(b"POST ") and head.count(b"\n") == len(headers):
            _keep_head(head, route, headers)
        self._takes_body = True
        self._open(route, headers, keep_alive)

    def on_body(self, body: bytes) -> None:
        if not self._takes_body:
            super().on_body(body)
        elif self._exchange is not None:
            self._exchange.feed(body)

    def on_message_complete(self) -> None:
        self._between_requests = True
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

    def _is_free(self) -> bool:
        return (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused

    def _open(
        self, route: Route, headers: dict[bytes, bytes], keep_alive: bool, body: bytes | None = None
    ) -> None:
        cycle = self.cycle = self._own_cycle  # type: ignore[assignment]
        cycle.response_complete = False
        cycle.keep_alive = keep_alive and not self.server_state.lame_duck
        exchange = self._gateway.open(route, headers, self._respond, body)
        if not cycle.response_complete:
            self._exchange = exchange

    def _start_asgi(self, headers: dict[bytes, bytes]) -> None:
        url, listed = self.url, self.headers
        super().on_message_begin()
        self.url = url
        self.headers += listed
        self.expect_100_continue = headers.get(b"expect", b"").lower() == b"100-continue"
        super().on_headers_complete()
        if 0 < len(self.pipeline) < _SHORT_PIPELINE:
            self.flow.resume_reading()  # uvicorn has stopped, and would not see the caller leave.

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        self._running_cycle = cycle
        super()._start_asgi_task(cycle, app)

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
        body, form = reply.body, (reply.status, reply.headers, keep_alive)
        defaults = self.server_state.default_headers  # uvicorn replaces it as the date changes.
        if form != self._last_form or defaults is not self._last_defaults:
            self._last_form, self._last_defaults = form, defaults
            self._head_start = _start_of_head(*form, defaults)
        end = b"content-length: %d\r\nx-request-id: %b\r\n\r\n" % (len(body), request_id)
        head = self._head_start + end
        if len(body) <= _ONE_WRITE_BYTES:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, body))

    def _refuse(self, status: int, message: str) -> None:
        if not self.transport.is_closing():
            self._write(message_reply(status, message), request_id(None), keep_alive=False)
            self.transport.close()

    def _refuse_long_head(self) -> None:
        self._refuse(431, f"the request's headers exceed {MAX_HEAD_BYTES} bytes.")

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 this way. The parser stops there, so start it afresh."""
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":
            self._refuse(405, "got CONNECT, but this is not a proxy.")
            return
        lines = _header_lines(header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version.encode(), lines))
        if rest and not self.transport.is_closing():
            self.data_received(rest)

    def _stop_waiting_for_goodbye(self) -> None:
        """Closing TLS waits for the client to close too, which an idle one does not notice."""
        if self.scheme != "https" or self not in self.connections:
            return
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            self.loop.call_later(_GOODBYE_SECONDS, self.transport.abort)
        else:
            self.loop.call_later(_GOODBYE_SECONDS, self._stop_waiting_for_goodbye)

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


def _keep_head(head: bytes, route: Route, headers: dict[bytes, bytes]) -> None:
    if b"content-length" in headers and b"transfer-encoding" not in headers:
        if len(_known_heads) >= _MOST_HEADS:
            _known_heads.clear()
        _known_heads[head] = route, headers, int(headers[b"content-length"])


def _start_of_head(
    status: int, headers: Headers, keep_alive: bool, defaults: Iterable[tuple[bytes, bytes]]
) -> bytes:
    connection = (b"connection", b"keep-alive" if keep_alive else b"close")
    return STATUS_LINE[status] + _header_lines([*defaults, connection, *headers])


def _header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])
