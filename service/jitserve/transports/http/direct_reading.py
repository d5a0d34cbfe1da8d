"""Receives the rest of a large body straight into its buffer, past the HTTP parser."""

import asyncio
from collections.abc import Callable
from typing import Protocol

_DISCARDED = memoryview(bytearray(256 << 10))
_HEAD = memoryview(bytearray(4 << 10))


class BodyTaker(Protocol):
    def room(self) -> memoryview | None:
        """Where the rest of the body may be put, if anywhere."""

    def received(self, count: int) -> None: ...


class _StandIn(asyncio.BufferedProtocol):
    """Takes the place of a connection on its transport, for a while."""

    def __init__(self, connection: asyncio.Protocol) -> None:
        self._connection = connection

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()


class DirectReader(_StandIn):
    """Calls `done` after the last byte."""

    def __init__(
        self, connection: asyncio.Protocol, taker: BodyTaker, left: int, done: Callable[[], None]
    ) -> None:
        super().__init__(connection)
        self._taker = taker
        self._left = left
        self._done = done

    def get_buffer(self, sizehint: int) -> memoryview:
        """A request that was refused meanwhile has no room, but its body must still be read."""
        return self._taker.room() or _DISCARDED[: self._left]

    def buffer_updated(self, nbytes: int) -> None:
        self._left -= nbytes
        self._taker.received(nbytes)
        if not self._left:
            del self._taker  # uvloop keeps this reader, and so would keep the request's tensors.
            self._done()


class HeadReader(_StandIn):
    """For one short read after a large body, since another is likely to follow.

    What comes in the same read as a head is copied three times on its way through the parser.
    """

    def __init__(self, connection: asyncio.Protocol, transport: asyncio.Transport) -> None:
        super().__init__(connection)
        self._transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return _HEAD

    def buffer_updated(self, nbytes: int) -> None:
        self._transport.set_protocol(self._connection)
        self._connection.data_received(bytes(_HEAD[:nbytes]))
