"""Finds where the values of a stream end, and keeps next to nothing of them."""

from collections.abc import Callable

from jitserve.bench.connection import Failure
from jitserve.wire.events import END_EVENT, ERROR_START
from jitserve.wire.grpc.calls import PREFIX

_KEPT_OF_AN_EVENT = 1000


class ServerSentEvents:
    def __init__(self, on_value: Callable[[], None]) -> None:
        self.failure: Failure | None = Failure("cut stream", "the stream has no `end` event")
        """As it stands if no more comes."""
        self._on_value = on_value
        self._start = self._last_byte = b""

    def feed(self, chunk: bytes) -> None:
        *ended, rest = (self._last_byte + chunk).split(b"\n\n")
        for part in ended:
            event, self._start = self._start + part, b""
            if event.startswith(b"data:"):
                self._on_value()
            elif event.startswith(ERROR_START):
                self.failure = Failure("error event", event.partition(b"data:")[2])
            elif event == END_EVENT.rstrip():
                self.failure = None
        self._start, self._last_byte = (self._start + rest[:-1])[:_KEPT_OF_AN_EVENT], rest[-1:]


class GrpcMessages:
    def __init__(self, on_value: Callable[[], None]) -> None:
        self._on_value = on_value
        self._unread = bytearray()

    def feed(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= PREFIX.size:
            if len(unread) < (size := PREFIX.size + PREFIX.unpack_from(unread)[1]):
                return
            del unread[:size]
            self._on_value()
