"""One client's connection: its calls, limits on slow clients, and how it ends."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Protocol, cast

from jitserve.scheduling.unread import UnreadReplies
from jitserve.settings import Settings
from jitserve.transports.grpc.rpc import Rpc
from jitserve.wire.grpc import frames, headers
from jitserve.wire.grpc.calls import CONTENT_TYPE
from jitserve.wire.grpc.frames import PREFACE, ProtocolError, Reason
from jitserve.wire.grpc.headers import Headers
from jitserve.wire.grpc.http2 import Http2, Stream, goaway
from jitserve_engines.errors import UnavailableError

MAX_CALLS = 1024
"""At a time, on one connection. A client holds back any more."""

_PACED_WINDOW = 1 << 20
_GOODBYE_SECONDS = 0.5
_LINGER_SECONDS = 3  # For a client to close first. If we did, it could lose the end of a reply.
_PING = frames.frame(frames.PING, 0, 0, bytes(8))
_NOT_GRPC = headers.encode([(b":status", b"415")])
_ADVICE = b'{"error":"this port speaks gRPC. HTTP is on --port."}'
_NOT_HTTP2 = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(_ADVICE), _ADVICE)
)


class Server(Protocol):
    """What all connections share."""

    settings: Settings
    connections: "set[Connection]"
    unread: UnreadReplies

    def call(self, connection: Http2, stream_id: int, fields: Headers) -> Rpc: ...


class Connection(Http2):
    def __init__(self, server: Server, on_close: Callable[[], None]) -> None:
        super().__init__()
        self.is_leaving = False
        self._server = server
        self._on_close = on_close
        self._preface = PREFACE  # What is still to come of it.
        self._new_calls: list[Rpc] = []
        self._active_at = monotonic()
        self._progress = 0
        self._has_small_windows = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def calls(self) -> list[Rpc]:
        return cast(list[Rpc], list(self.streams.values()))

    def leave(self) -> None:
        """Have the client go elsewhere, and close when its calls have ended.

        No call is refused meanwhile. Some are under way that it can send no second time.
        """
        if not self.is_leaving:
            self.is_leaving, self._active_at = True, monotonic()
            if not self._preface:
                self.write(goaway(frames.LARGEST))
            self._check_idle_after(_GOODBYE_SECONDS)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self._server.connections.add(self)
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self.pause_writing()
        for call in self.calls:
            if call.id in self.streams:
                self.forget(call)
                call.on_reset(Reason.NO_ERROR)
        if self._timer is not None:
            self._timer.cancel()
        self._server.connections.discard(self)
        self._on_close()

    def eof_received(self) -> None:
        self.close()

    def close(self) -> None:
        if not self.transport.is_closing():
            super().close()
            # Closing TLS waits for the client to close too, which an idle one does not.
            self._set_timer(_GOODBYE_SECONDS, self.transport.abort)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(self._after_preface(bytes(data)) if self._preface else data)
        calls, self._new_calls = self._new_calls, []
        for call in calls:
            if not call.is_received and not call.is_over:
                call.wait()

    def on_headers(self, stream_id: int, fields: Headers, ends: bool) -> None:
        if stream_id <= self.last_id:
            stream = self.streams.get(stream_id)
            if stream is not None and (stream.is_received or not ends):
                raise ProtocolError(f"stream {stream_id} has its headers already")
        else:
            stream = self._open(stream_id, fields)
        if ends and stream is not None and stream_id in self.streams:
            stream.is_received = True
            stream.on_data(b"")

    def on_blocked(self, stream: Stream) -> None:
        self._server.unread.add(cast(Rpc, stream))

    def on_sent(self, stream: Stream) -> None:
        self.forget(stream)
        if not stream.is_received:
            self.reset(stream.id, Reason.NO_ERROR)  # It need not send the rest.
        if not self.streams:
            self.flush()

    def forget(self, stream: Stream) -> None:
        super().forget(stream)
        if not self.streams:
            self._active_at = monotonic()

    def _after_preface(self, data: bytes) -> bytes:
        expected, self._preface = self._preface[: len(data)], self._preface[len(data) :]
        if not data.startswith(expected):
            self._preface = PREFACE
            self.write(_NOT_HTTP2)
            self.close()
            return b""
        if not self._preface:
            self.greet({frames.MAX_CONCURRENT_STREAMS: MAX_CALLS})
            if self.is_leaving:
                self.write(goaway(frames.LARGEST))
        return data[len(expected) :]

    def _open(self, stream_id: int, fields: Headers) -> Rpc | None:
        if not stream_id & 1:
            raise ProtocolError("a client's streams have odd ids")
        self.last_id = stream_id
        if len(self.streams) >= MAX_CALLS:
            self.reset(stream_id, Reason.REFUSED_STREAM)  # Which a client may send again.
            return None
        is_grpc = fields.get(b"content-type", b"").startswith(CONTENT_TYPE)
        if not is_grpc or fields.get(b":method") != b"POST":
            self.send_headers(Stream(stream_id), _NOT_GRPC, frames.END_STREAM)
            return None
        call = self.streams[stream_id] = self._server.call(self, stream_id, fields)
        self._new_calls.append(call)
        if self.unsent_bytes > self._server.settings.max_queue_bytes:
            why = f"{self.unsent_bytes} bytes of replies wait for this connection to read them."
            call.fail(UnavailableError(why))
        else:
            if call.is_paced or self._has_small_windows:
                self._set_window(call)
            call.start()
        return call

    def _set_window(self, new: Rpc) -> None:
        """No one stream's window can shrink. So all do, and the others get the difference back."""
        calls = [new]
        if not self._has_small_windows:
            self._has_small_windows, calls = True, self.calls
            setting = frames.SETTING.pack(frames.INITIAL_WINDOW_SIZE, _PACED_WINDOW)
            self.write(frames.frame(frames.SETTINGS, 0, 0, setting))
        for call in calls:
            if not call.is_paced and not call.is_received:
                self.allow_more(call, frames.LARGEST - _PACED_WINDOW)

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds + 0.01, action)

    def _check_idle_after(self, seconds: float) -> None:
        if not self.transport.is_closing():
            self._set_timer(seconds, self._close_if_idle)

    def _close_if_idle(self) -> None:
        """Also ends a preface that never completes, and replies that are never read."""
        buffered, now = self.transport.get_write_buffer_size(), monotonic()
        is_sending, progress = bool(buffered or self.unsent_bytes), self.sent_bytes - buffered
        if is_sending and progress > self._progress:
            self._active_at = now
        elif self.streams and not is_sending:
            self._active_at = now
            if not self.is_leaving:
                self.write(_PING)  # TCP notices that a peer has vanished only when it sends.
        self._progress = progress
        idle, limit = now - self._active_at, self._server.settings.idle_timeout
        has_left = self.is_leaving and not (is_sending or self.streams)
        if is_sending and idle >= limit:
            self.transport.abort()
        elif has_left and idle >= min(limit, _LINGER_SECONDS):
            if not self._preface:
                self.write(goaway(self.last_id))
            self.close()
        elif self.is_leaving:
            self._check_idle_after(_GOODBYE_SECONDS)
        elif idle >= limit:
            self.leave()
        else:
            self._check_idle_after(limit - idle)
