"""One end of an HTTP/2 connection: its settings, its streams and their flow control.

It takes data as fast as it comes, and leaves the limits on that to its subclass. It sends only
what the peer's windows and the socket have room for.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from time import monotonic

from jitserve.wire.datatypes import Buffer
from jitserve.wire.grpc import frames, headers
from jitserve.wire.grpc.frames import LARGEST, ProtocolError, Reason, frame
from jitserve.wire.grpc.headers import Headers

_ONE_WRITE_BYTES = 256 << 10
_MOST_BUFFERED = 2 << 20  # More than the streams' data alone leaves in the socket's buffer.
_COPIED_BYTES = 16 << 10
_TURN_SECONDS = 0.005
_MOST_FRAGMENTS = 64
_OUR_SETTINGS = {
    frames.INITIAL_WINDOW_SIZE: LARGEST,  # No message is larger, so no stream needs an update.
    frames.MAX_FRAME_SIZE: frames.FRAME_BYTES,
    frames.MAX_HEADER_LIST_SIZE: headers.MAX_BYTES,
}
_SIZES = {frames.PRIORITY: 5, frames.RST_STREAM: 4, frames.PING: 8, frames.WINDOW_UPDATE: 4}
_NEED_A_STREAM = {frames.DATA, frames.HEADERS, frames.PRIORITY, frames.RST_STREAM}
_HAVE_NO_STREAM = {frames.SETTINGS, frames.PING, frames.GOAWAY}


class Stream:
    __slots__ = ("credit", "id", "is_received", "trailers", "unsent")

    def __init__(self, stream_id: int) -> None:
        self.id = stream_id
        self.is_received = False
        """Whether the peer has ended its side."""
        self.credit = 0
        """Its window, less the peer's initial one, which may change."""
        self.unsent: deque[memoryview] | None = None
        self.trailers: bytes | None = None
        """What follows `unsent`."""

    def on_data(self, data: bytes) -> None:
        raise NotImplementedError

    def on_reset(self, reason: int) -> None:
        """The peer has given it up."""
        raise NotImplementedError

    def on_drained(self) -> None:
        """The last of `unsent` is about to go."""


class _Inbox(threading.local):
    """What all connections of an event loop read into. A picture's message fits whole."""

    def __init__(self) -> None:
        self.space = memoryview(bytearray(1 << 20))


_inbox = _Inbox()


class Http2(asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}
        self.last_id = 0
        """Of the newest stream."""
        self.unsent_bytes = self.sent_bytes = 0
        """Of the streams' data."""
        self._loop = asyncio.get_running_loop()
        self._frames = frames.FrameReader(self._on_frame)
        self._headers = headers.HeaderReader()
        self._fragments: list[bytes] = []  # Of a header block that has not ended.
        self._fragmented = (0, 0)  # Its stream and flags.
        self._start_of_block = headers.NO_TABLE
        self._window = self._stream_window = frames.DEFAULT_WINDOW
        self._frame_bytes = frames.DEFAULT_FRAME_BYTES
        self._received_bytes = 0
        self._blocked: dict[int, Stream] = {}
        self._output: list[Buffer] = []
        self._will_flush = self._has_more_room = False
        self._may_write = self._is_reading = True
        self._unread = b""  # What its last turn had no time for.
        self._has_turn = False
        self._space = _inbox.space

    def on_headers(self, stream_id: int, fields: Headers, ends: bool) -> None:
        raise NotImplementedError

    def on_goaway(self, last_id: int) -> None:
        """The peer takes no stream after that one."""

    def on_blocked(self, stream: Stream) -> None:
        """Some of its data must wait for the peer to read."""

    def on_sent(self, stream: Stream) -> None:
        """Our side of it has ended."""

    def on_protocol_error(self, error: ProtocolError) -> None:
        self.write(goaway(self.last_id, error.reason, str(error)))
        self.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._space

    def buffer_updated(self, nbytes: int) -> None:
        data = self._space[:nbytes]
        self.data_received(data if nbytes > _COPIED_BYTES else bytes(data))

    def data_received(self, data: bytes | memoryview) -> None:
        """`data` is not kept."""
        self._will_flush = True
        try:
            data = self._unread + data if self._unread else data
            self._unread = self._frames.feed(data, monotonic() + _TURN_SECONDS)
        except ProtocolError as error:
            self.on_protocol_error(error)
        if self._has_more_room:  # Once, however many frames said so.
            self._has_more_room = False
            self._send_blocked()
        self.flush()
        if self._unread or not (self._may_write and self._is_reading):
            self._pace_reading()

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._has_more_room = True
        self._take_turn_soon()

    def greet(self, settings: Mapping[int, int]) -> None:
        pairs = (frames.SETTING.pack(*pair) for pair in {**_OUR_SETTINGS, **settings}.items())
        self.write(frame(frames.SETTINGS, 0, 0, b"".join(pairs)))
        self.write(frame(frames.WINDOW_UPDATE, 0, 0, (LARGEST - frames.DEFAULT_WINDOW).to_bytes(4)))

    def send_headers(self, stream: Stream, block: bytes, flags: int = 0) -> None:
        """`block` must fit one frame."""
        if self._start_of_block:
            block, self._start_of_block = self._start_of_block + block, b""
        self.write(frame(frames.HEADERS, frames.END_HEADERS | flags, stream.id, block))

    def send_data(self, stream: Stream, pieces: Sequence[Buffer], trailers: bytes | None) -> None:
        """`trailers` end the stream, even if empty. The pieces must not change until sent."""
        size = sum(map(len, pieces))
        stream.trailers = trailers
        if stream.unsent is None and size <= self._room(stream) and self._may_write:
            self._send_frame(stream, pieces, size, is_last=True)
            return
        stream.unsent = stream.unsent or deque()
        stream.unsent.extend(map(memoryview, pieces))
        self.unsent_bytes += size
        self._blocked[stream.id] = stream
        self._send_unsent(stream)
        if stream.unsent is not None:
            self.on_blocked(stream)

    def forget(self, stream: Stream) -> None:
        del self.streams[stream.id]
        if stream.unsent is not None:
            self.unsent_bytes -= sum(map(len, stream.unsent))
            stream.unsent = None
            del self._blocked[stream.id]

    def allow_more(self, stream: Stream, nbytes: int) -> None:
        self.write(frame(frames.WINDOW_UPDATE, 0, stream.id, nbytes.to_bytes(4)))

    def reset(self, stream_id: int, reason: Reason) -> None:
        self.write(frame(frames.RST_STREAM, 0, stream_id, reason.to_bytes(4)))

    def write(self, data: Buffer) -> None:
        """What one turn of the event loop writes goes out together."""
        self._output.append(data)
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        output, self._output, self._will_flush = self._output, [], False
        if output and not self.transport.is_closing():
            self.transport.write(b"".join(output))

    def close(self) -> None:
        self.flush()
        if self.transport.get_write_buffer_size():  # Closing would wait for the peer to read it.
            self.transport.abort()
        else:
            self.transport.close()

    def _pace_reading(self) -> None:
        """A flood of frames must not hold up other connections, nor pile up answers, if only to
        its pings."""
        if self.transport.is_closing():
            return
        is_full = not self._may_write and self.transport.get_write_buffer_size() > _MOST_BUFFERED
        was_reading, self._is_reading = self._is_reading, not (is_full or self._unread)
        if self._is_reading != was_reading:
            (self.transport.pause_reading if was_reading else self.transport.resume_reading)()
        if self._unread and not is_full:
            self._take_turn_soon()

    def _take_turn_soon(self) -> None:
        if not self._has_turn:
            self._has_turn = True
            self._loop.call_soon(self._take_turn)

    def _take_turn(self) -> None:
        self._has_turn = False
        if not self.transport.is_closing():
            self.data_received(b"")

    def _room(self, stream: Stream) -> int:
        """For its next frame."""
        return max(0, min(self._window, self._stream_window + stream.credit, self._frame_bytes))

    def _send_frame(
        self, stream: Stream, pieces: Sequence[Buffer], size: int, is_last: bool
    ) -> None:
        trailers = stream.trailers if is_last else None
        if size or trailers == b"":
            flags = frames.END_STREAM if trailers == b"" else 0
            self.write(frames.head(frames.DATA, flags, stream.id, size))
            self._output += pieces
            self._window -= size
            stream.credit -= size
            self.sent_bytes += size
        if trailers is not None:
            if trailers:
                self.send_headers(stream, trailers, frames.END_STREAM)
            self.on_sent(stream)

    def _send_unsent(self, stream: Stream) -> None:
        gathered = 0
        while (unsent := stream.unsent) is not None and self._may_write:
            pieces = _take(unsent, self._room(stream))
            size = sum(map(len, pieces))
            if not unsent:
                stream.unsent = None
                del self._blocked[stream.id]
                stream.on_drained()
            elif not size:
                return
            self.unsent_bytes -= size
            self._send_frame(stream, pieces, size, is_last=not unsent)
            if (gathered := gathered + size) >= _ONE_WRITE_BYTES:
                self.flush()  # Which shows when the socket is full.
                gathered = 0

    def _send_blocked(self) -> None:
        """In turns, so that a small message need not wait for all of a large one."""
        for stream in list(self._blocked.values()):
            if self._window <= 0 or not self._may_write:
                return
            if self._blocked.pop(stream.id, None) is not None:
                self._blocked[stream.id] = stream
                self._send_unsent(stream)

    def _on_frame(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if self._fragments or kind == frames.CONTINUATION:
            self._on_continuation(kind, flags, stream_id, payload)
        elif kind in (_HAVE_NO_STREAM if stream_id else _NEED_A_STREAM):
            raise ProtocolError(f"a frame of type {kind} is on stream {stream_id}")
        elif kind == frames.DATA:
            self._on_data(flags, stream_id, payload)
        elif kind == frames.HEADERS:
            self._on_header_frame(flags, stream_id, payload)
        elif len(payload) != _SIZES.get(kind, len(payload)):
            raise ProtocolError(f"a frame of type {kind} has a wrong size", Reason.FRAME_SIZE_ERROR)
        elif kind == frames.WINDOW_UPDATE:
            self._on_window_update(stream_id, int.from_bytes(payload) & LARGEST)
        elif kind == frames.PING and not flags & frames.ACK:
            self.write(frame(frames.PING, frames.ACK, 0, payload))
        elif kind == frames.RST_STREAM and (stream := self._stream(stream_id)) is not None:
            self.forget(stream)
            stream.on_reset(int.from_bytes(payload))
        elif kind == frames.SETTINGS and not flags & frames.ACK:
            self._on_settings(payload)
        elif kind == frames.GOAWAY:
            self.on_goaway(int.from_bytes(payload[:4]) & LARGEST)
        elif kind == frames.PUSH_PROMISE:
            raise ProtocolError("pushing is off")

    def _stream(self, stream_id: int) -> Stream | None:
        """None if it has ended, which the peer may not know yet."""
        if stream_id > self.last_id:
            raise ProtocolError(f"stream {stream_id} was never opened")
        return self.streams.get(stream_id)

    def _on_data(self, flags: int, stream_id: int, payload: bytes) -> None:
        self._received_bytes += len(payload)
        if self._received_bytes > LARGEST // 2:
            self.write(frame(frames.WINDOW_UPDATE, 0, 0, self._received_bytes.to_bytes(4)))
            self._received_bytes = 0
        if (stream := self._stream(stream_id)) is not None:
            if stream.is_received:
                raise ProtocolError(f"stream {stream_id} has ended", Reason.STREAM_CLOSED)
            stream.is_received = bool(flags & frames.END_STREAM)
            stream.on_data(frames.unpadded(payload) if flags & frames.PADDED else payload)

    def _on_header_frame(self, flags: int, stream_id: int, block: bytes) -> None:
        if flags & frames.PADDED:
            block = frames.unpadded(block)
        if flags & frames.HAS_PRIORITY:
            block = block[_SIZES[frames.PRIORITY] :]
        if flags & frames.END_HEADERS:
            self.on_headers(stream_id, self._headers.read(block), bool(flags & frames.END_STREAM))
        else:
            self._fragments, self._fragmented = [block], (stream_id, flags)

    def _on_continuation(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        fragments, (expected_id, first_flags) = self._fragments, self._fragmented
        if kind != frames.CONTINUATION or not fragments or stream_id != expected_id:
            raise ProtocolError("the frames of a header block are out of order")
        fragments.append(payload)
        if len(fragments) > _MOST_FRAGMENTS or sum(map(len, fragments)) > headers.MAX_BYTES:
            raise headers.too_large()
        if flags & frames.END_HEADERS:
            self._fragments = []
            fields = self._headers.read(b"".join(fragments))
            self.on_headers(stream_id, fields, bool(first_flags & frames.END_STREAM))

    def _on_window_update(self, stream_id: int, more: int) -> None:
        if not more:
            raise ProtocolError("a window grows by nothing")
        if not stream_id:
            self._window += more
            _check_window(self._window)
            self._has_more_room = True
        elif (stream := self._stream(stream_id)) is not None:
            stream.credit += more
            _check_window(self._stream_window + stream.credit)
            self._send_unsent(stream)

    def _on_settings(self, payload: bytes) -> None:
        if len(payload) % frames.SETTING.size:
            raise ProtocolError("the settings are cut off", Reason.FRAME_SIZE_ERROR)
        for key, value in frames.SETTING.iter_unpack(payload):
            if key == frames.INITIAL_WINDOW_SIZE:
                _check_window(value)
                self._stream_window = value
            elif key == frames.MAX_FRAME_SIZE:
                if not frames.DEFAULT_FRAME_BYTES <= value < 1 << 24:
                    raise ProtocolError(f"frames cannot be limited to {value} bytes")
                self._frame_bytes = min(value, _ONE_WRITE_BYTES)
        self.write(frame(frames.SETTINGS, frames.ACK, 0))
        self._has_more_room = True


def goaway(last_id: int, reason: Reason = Reason.NO_ERROR, why: str = "") -> bytes:
    return frame(frames.GOAWAY, 0, 0, last_id.to_bytes(4) + reason.to_bytes(4) + why.encode())


def _check_window(window: int) -> None:
    if window > LARGEST:
        raise ProtocolError("a window is too large", Reason.FLOW_CONTROL_ERROR)


def _take(unsent: deque[memoryview], room: int) -> list[memoryview]:
    pieces = []
    while unsent and len(unsent[0]) <= room:
        pieces.append(unsent.popleft())
        room -= len(pieces[-1])
    if unsent and room:
        pieces.append(unsent[0][:room])
        unsent[0] = unsent[0][room:]
    return pieces
