"""HTTP/2's frames (RFC 9113)."""

import math
import struct
from collections.abc import Callable
from enum import IntEnum
from time import monotonic

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
"""A client's first bytes."""

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS = range(5)
PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(5, 10)

END_STREAM = ACK = 0x01
END_HEADERS, PADDED, HAS_PRIORITY = 0x04, 0x08, 0x20

ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 2, 3, 4
MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = 5, 6

LARGEST = (1 << 31) - 1
"""Of windows and of stream ids."""
DEFAULT_WINDOW = (1 << 16) - 1
DEFAULT_FRAME_BYTES = 1 << 14
FRAME_BYTES = 1 << 16
"""The largest frame that we take."""

SETTING = struct.Struct(">HI")
_JOINED_FROM = 4 << 10
_HEAD = struct.Struct(">IBI")  # The length and the kind share the first four bytes.


class Reason(IntEnum):
    """Why a stream or a connection ends."""

    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    FLOW_CONTROL_ERROR = 3
    STREAM_CLOSED = 5
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11


class ProtocolError(Exception):
    """The peer broke a rule, and the connection cannot go on."""

    def __init__(self, message: str, reason: Reason = Reason.PROTOCOL_ERROR) -> None:
        super().__init__(message)
        self.reason = reason


def head(kind: int, flags: int, stream_id: int, size: int) -> bytes:
    return _HEAD.pack(size << 8 | kind, flags, stream_id)


def frame(kind: int, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    return _HEAD.pack(len(payload) << 8 | kind, flags, stream_id) + payload


def unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise ProtocolError("a frame has more padding than content")
    return payload[1 : len(payload) - payload[0]]


class FrameReader:
    """Calls `on_frame` with the kind, flags, stream id and payload of each frame.

    What one read brings of a large message counts as one frame, wherever its own frames start and
    end, since each costs a dozen calls.
    """

    def __init__(self, on_frame: Callable[[int, int, int, bytes], None]) -> None:
        self._on_frame = on_frame
        self._partial = bytearray()
        self._needed = 0
        self._cut: tuple[int, int, int] | None = None  # The bytes to come, their flags and stream.

    def feed(self, data: bytes | memoryview, until: float) -> bytes:
        """Returns what is left of `data` if that moment passes first."""
        position, total = self._complete(data) if self._partial else 0, len(data)
        if self._cut is not None and position < total:
            position = self._read_message(data, position, *self._cut)
        while position < total:
            start = end = position + _HEAD.size
            if start <= total:
                size_and_kind, flags, stream_id = _HEAD.unpack_from(data, position)
                size, kind = size_and_kind >> 8, size_and_kind & 255
                if size > FRAME_BYTES:
                    raise ProtocolError("a frame is too large", Reason.FRAME_SIZE_ERROR)
                if size >= _JOINED_FROM and kind == DATA and flags <= END_STREAM:
                    end = self._read_message(data, start, size, flags, stream_id & LARGEST)
                elif (end := start + size) <= total:
                    self._on_frame(kind, flags, stream_id & LARGEST, bytes(data[start:end]))
            if end > total:
                self._partial += data[position:]
                self._needed = end - position
                break
            if (position := end) < total and monotonic() > until:
                return bytes(data[position:])
        return b""

    def _read_message(
        self, data: bytes | memoryview, start: int, size: int, flags: int, stream_id: int
    ) -> int:
        """A payload, and those of its stream that follow it. Returns where they end."""
        view, total = memoryview(data), len(data)
        payloads = [view[start : (end := start + size)]]
        while not flags and (start := end + _HEAD.size) <= total:
            size_and_kind, next_flags, next_id = _HEAD.unpack_from(data, end)
            if size_and_kind & 255 != DATA or next_id != stream_id or next_flags > END_STREAM:
                break
            if not _JOINED_FROM <= (size := size_and_kind >> 8) <= FRAME_BYTES:
                break
            flags = next_flags
            payloads.append(view[start : (end := start + size)])
        self._cut = (end - total, flags, stream_id) if end > total else None
        if payload := b"".join(payloads):
            self._on_frame(DATA, 0 if self._cut else flags, stream_id, payload)
        return min(end, total)

    def _complete(self, data: bytes | memoryview) -> int:
        """The head, and then the payload, of a frame that was cut. Returns how much that took."""
        position = 0
        while self._partial and position < len(data):
            more = data[position : position + self._needed - len(self._partial)]
            position += len(more)
            self._partial += more
            if len(self._partial) == self._needed:
                whole, self._partial = bytes(self._partial), bytearray()
                self.feed(whole, math.inf)
        return position
