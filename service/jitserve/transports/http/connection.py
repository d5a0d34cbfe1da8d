"""One HTTP/1.1 connection: its requests in order, their replies, and limits on slow clients."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Protocol

from jitserve.core.request_ids import request_id
from jitserve.scheduling.unread import UnreadReplies
from jitserve.transports.http.codecs.messages import Headers, Reply
from jitserve.transports.http.direct_reading import BodyTaker, DirectReader, HeadReader
from jitserve.transports.http.exchange import Respond
from jitserve.transports.http.open_body import OpenBody
from jitserve.transports.http.outbox import Outbox
from jitserve.transports.http.parsing import Message, Parser, header_lines

_ONE_WRITE_BYTES = 64 << 10
_OVERLOADED = 503
# Behind a request that is being answered, reading goes on so far, to see if the caller leaves.
_MOST_WAITING = 16
_MOST_WAITING_BYTES = 128 << 10


class Handler(BodyTaker, Protocol):
    """Answers one request."""

    def start(self, body: bytes | None) -> None: ...

    def feed(self, chunk: bytes) -> None: ...

    def end(self) -> None: ...

    def abandon(self) -> None: ...


class Server(Protocol):
    """What all connections share."""

    idle_timeout: float
    connections: "set[Connection]"
    unread: UnreadReplies
    outbox: Outbox

    @property
    def keeps_alive(self) -> bool:
        """False once the server is stopping."""

    def handler(self, message: Message, respond: Respond) -> Handler: ...


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, server: Server, on_close: Callable[[], None]) -> None:
        self.keeps_alive = True
        """Whether it may take another request after its next reply."""
        self._server = server
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._messages: deque[Message] = deque()  # The first is being answered.
        self._parser = Parser(self._messages)
        self._handler: Handler | None = None  # Of the first message, until it is answered.
        self._is_answered = False  # While the body of a refused request is still arriving.
        self._open_body: OpenBody | None = None  # While its handler is still writing it.
        self._is_reading = self._may_write = True
        self._free_since = time.monotonic()
        self._unsent_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        """Whether it has anything left to do."""
        return not self._transport.is_closing() or self.count_unsent() > 0

    def count_unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    def drop(self) -> None:
        self._transport.abort()

    def close_when_answered(self) -> None:
        self.keeps_alive = False
        if not self._messages:
            self._transport.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._server.connections.add(self)
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._parser.close()
        self._messages.clear()
        self._open_body = None
        self._abandon()
        self._server.connections.discard(self)
        self._on_close()

    def pause_writing(self) -> None:
        self._may_write = False
        self._server.unread.add(self)

    def resume_writing(self) -> None:
        self._may_write = True
        self._free_since = time.monotonic()
        if self._open_body is not None:
            self._open_body.resume()
        self._advance()

    def data_received(self, data: bytes) -> None:
        is_free = self._may_write and not self._messages and not self._transport.is_closing()
        if is_free and (body := self._parser.take_whole(data)) is not None:
            handler = self._handler = self._server.handler(self._messages[0], self._respond)
            handler.start(body)
        else:
            self._parser.feed(data)
            self._advance()

    def _advance(self) -> None:
        """Give the first message to its handler, as far as it has arrived."""
        messages = self._messages
        if not messages or self._transport.is_closing():
            return
        message = messages[0]
        if self._is_answered:
            message.chunks.clear()
            self._leave(message)
        elif message.refusal is not None:
            self._abandon()
            self._respond(message.refusal, request_id(None))
        elif self._handler is not None:
            self._feed(message, self._handler)
        elif self._may_write:
            self._start(message)
        if message.chunks or len(messages) > 1 or not self._is_reading:
            self._pace_reading()

    def _start(self, message: Message) -> None:
        handler = self._handler = self._server.handler(message, self._respond)
        if message.is_complete:
            body, message.chunks = b"".join(message.chunks), []
            handler.start(body)
            return
        expects = message.headers.get(b"expect", b"").lower() == b"100-continue"
        handler.start(None)
        if expects and self._handler is not None:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._feed(message, handler)

    def _feed(self, message: Message, handler: Handler) -> None:
        chunks, message.chunks = message.chunks, []
        for chunk in chunks:
            handler.feed(chunk)
        if message.is_complete:
            handler.end()
        elif (room := handler.room()) and not self._transport.get_extra_info("sslcontext"):
            self._transport.set_protocol(DirectReader(self, handler, len(room), self._end_body))

    def _end_body(self) -> None:
        """After a full buffer the loop reads on. If the reply had gone by then, the next request
        would come in the same turn, and a lone caller would pass for two."""
        self._transport.set_protocol(HeadReader(self, self._transport))
        self._parser.skip_body()
        self._loop.call_soon(self._advance)

    def _abandon(self) -> None:
        handler, self._handler = self._handler, None
        if handler is not None:
            handler.abandon()

    def _respond(self, reply: Reply, request_id: str) -> None:
        if reply.open_body is not None:
            self._open(reply, reply.open_body, request_id)
            return
        transport, server = self._transport, self._server
        if transport.is_closing():
            self._handler = None
            return
        message, body = self._messages[0], reply.body
        # A client that waits for "100 Continue" may now send its body or not.
        is_unclear = not message.is_complete and b"expect" in message.headers
        if is_unclear or not (self.keeps_alive and server.keeps_alive):
            message.keep_alive = False
        head = b"%bcontent-length: %d\r\nx-request-id: %b\r\n\r\n" % (
            _start_of_head(reply.status, reply.headers, message.keep_alive, int(time.time())),
            len(body),
            request_id.encode(),
        )
        if message.method == b"HEAD":
            transport.write(head)
        elif reply.may_wait or (reply.status == _OVERLOADED and message.is_complete):
            server.outbox.add(transport, head + body, self._end_reply)
            return
        elif len(body) <= _ONE_WRITE_BYTES:
            transport.write(head + body)
        else:
            transport.writelines((head, body))
        self._handler, self._is_answered = None, True
        self._free_since = time.monotonic()
        self._leave(message)
        if server.outbox.held:
            server.outbox.send()

    def _open(self, reply: Reply, body: OpenBody, request_id: str) -> None:
        """HTTP/1.0, which some proxies speak, has no chunks. Closing ends the body there."""
        message, headers = self._messages[0], reply.headers
        if is_chunked := message.version != "1.0":
            headers += ((b"transfer-encoding", b"chunked"),)
        message.keep_alive &= is_chunked and self.keeps_alive and self._server.keeps_alive
        head = _start_of_head(reply.status, headers, message.keep_alive, int(time.time()))
        if not self._transport.is_closing():
            self._transport.write(b"%bx-request-id: %b\r\n\r\n" % (head, request_id.encode()))
        self._open_body = body
        body.open(self._transport, is_chunked, lambda: self._may_write, self._end_reply)

    def _end_reply(self) -> None:
        """For one that was not written at once."""
        self._handler = self._open_body = None
        if not self._transport.is_closing():
            message = self._messages[0]
            message.keep_alive &= self.keeps_alive and self._server.keeps_alive
            self._free_since = time.monotonic()
            self._leave(message)

    def _leave(self, message: Message) -> None:
        """Only after its body, since closing on a caller who still sends would lose the reply."""
        if not message.is_complete:
            return
        self._messages.popleft()
        self._is_answered = False
        if not message.keep_alive:
            self._transport.close()
        elif self._messages:
            self._loop.call_soon(self._advance)  # Later, so that other connections get their turn.

    def _pace_reading(self) -> None:
        messages = self._messages
        waiting = sum(map(len, messages[-1].chunks)) if messages else 0
        has_room = len(messages) <= _MOST_WAITING and waiting <= _MOST_WAITING_BYTES
        if has_room != self._is_reading and not self._transport.is_closing():
            self._is_reading = has_room
            if has_room:
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()

    def _close_if_idle(self) -> None:
        """Also ends a head that never completes, and a reply that is never read."""
        unsent, now = self.count_unsent(), time.monotonic()
        if unsent != self._unsent_bytes or (self._handler is not None and not unsent):
            self._free_since = now
        self._unsent_bytes = unsent
        if (remaining := self._free_since + self._server.idle_timeout - now) > 0:
            self._timer = self._loop.call_later(remaining + 0.01, self._close_if_idle)
        elif unsent:
            self._transport.abort()
        else:
            self._transport.close()


@lru_cache(maxsize=256)
def _start_of_head(status: int, headers: Headers, keep_alive: bool, second: int) -> bytes:
    own = (
        (b"date", formatdate(second, usegmt=True).encode()),
        (b"connection", b"keep-alive" if keep_alive else b"close"),
    )
    status_line = b"HTTP/1.1 %d %b\r\n" % (status, HTTPStatus(status).phrase.encode())
    return status_line + header_lines([*own, *headers])
