"""A reply's body that is written as it is made."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

_KERNEL_BYTES = 64 << 10


class OpenBody:
    """Its connection calls `open` before anything is written, and `resume` when it has room."""

    def __init__(self) -> None:
        self._on_room: Callable[[], None] | None = None

    def open(
        self,
        transport: asyncio.Transport,
        is_chunked: bool,
        has_room: Callable[[], bool],
        on_end: Callable[[], None],
    ) -> None:
        self._transport = transport
        self._is_chunked = is_chunked
        self._has_room = has_room
        self._on_end = on_end
        # Or the kernel would take megabytes before a slow reader held anything back.
        with contextlib.suppress(OSError, AttributeError):
            option = socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT
            transport.get_extra_info("socket").setsockopt(*option, _KERNEL_BYTES)

    def write(self, data: bytes, on_room: Callable[[], None]) -> None:
        """`on_room` is called when more may follow, perhaps at once."""
        self._write(data, b"")
        self._on_room = on_room
        if self._has_room():
            self.resume()

    def end(self, data: bytes) -> None:
        self._on_room = None
        self._write(data, b"0\r\n\r\n")
        self._on_end()

    def resume(self) -> None:
        on_room, self._on_room = self._on_room, None
        if on_room is not None:
            on_room()

    def _write(self, data: bytes, after_chunk: bytes) -> None:
        if self._transport.is_closing():
            return
        if self._is_chunked:
            data = b"%x\r\n%b\r\n%b" % (len(data), data, after_chunk)
        self._transport.write(data)
