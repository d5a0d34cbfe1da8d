"""The gRPC side of a `Connection`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from jitserve.bench.connection import Connection, Failure
from jitserve.bench.events import GrpcMessages
from jitserve.wire.grpc import frames
from jitserve.wire.grpc.calls import Code, status_of
from jitserve.wire.grpc.frames import ProtocolError
from jitserve.wire.grpc.headers import Headers
from jitserve.wire.grpc.http2 import Http2, Stream


@dataclass(frozen=True)
class GrpcRequest:
    headers: bytes
    """An encoded block."""
    message: Callable[[int, int], bytes]
    """With its prefix. It takes what `Script.message` does."""
    reply: bytearray | None = None
    """Where to put the reply, if it is wanted."""
    is_stream: bool = False


def failure_kind(code: Code) -> str:
    return f"gRPC {code.name}"


class GrpcSocket(Http2):
    def __init__(self, request: GrpcRequest, owner: Connection) -> None:
        super().__init__()
        self.request = request
        self._owner = owner
        self._is_leaving = False

    def send(self) -> bool:
        if self._is_leaving or self.last_id >= frames.LARGEST or self.transport.is_closing():
            return False
        self.last_id += 2 if self.last_id else 1
        stream = self.streams[self.last_id] = _Call(self, self._owner)
        self.send_headers(stream, self.request.headers)
        message = self.request.message(self._owner.number, self._owner.streak)
        self.send_data(stream, [message], trailers=b"")
        self.flush()
        return True

    def fail(self, failure: Failure) -> None:
        if self._owner.socket is self:
            self._owner.fail(failure)
        else:
            self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self.write(frames.PREFACE)
        self.greet({frames.ENABLE_PUSH: 0})

    def connection_lost(self, error: Exception | None) -> None:
        self.pause_writing()
        cause = str(error or "") or "the connection closed before the whole reply"
        self.fail(Failure("closed", cause))

    def on_protocol_error(self, error: ProtocolError) -> None:
        self.fail(Failure("bad reply", f"the reply is not gRPC: {error}"))

    def on_goaway(self, last_id: int) -> None:
        self._is_leaving = True
        if not self.streams or last_id < self.last_id:
            self.fail(Failure("closed", "the server went away before it took the request"))

    def on_headers(self, stream_id: int, fields: Headers, ends: bool) -> None:
        if (stream := self.streams.get(stream_id)) is None:
            return
        if (status := fields.get(b":status", b"200")) != b"200":
            self.fail(Failure(f"HTTP {status.decode(errors='replace')}", "the reply is not gRPC"))
        elif ends:
            if stream.unsent is not None:  # The server has answered before it has read it all.
                self.reset(stream_id, frames.Reason.NO_ERROR)
            self.forget(stream)
            self._finish(fields)

    def _finish(self, trailers: Headers) -> None:
        failure = None
        if trailers.get(b"grpc-status") != b"0":
            code, details = status_of(trailers)
            failure = Failure(failure_kind(code), details)
        if self._owner.socket is self:
            self._owner.ended(self._owner, failure)


class _Call(Stream):
    __slots__ = ("_messages", "_socket")

    def __init__(self, socket: GrpcSocket, owner: Connection) -> None:
        super().__init__(socket.last_id)
        self._socket = socket
        self._messages = GrpcMessages(owner.note_event) if socket.request.is_stream else None

    def on_data(self, data: bytes) -> None:
        if (reply := self._socket.request.reply) is not None:
            reply += data
        if self._messages is not None:
            self._messages.feed(data)
        if self.is_received:
            self._socket.fail(Failure("bad reply", "the reply has no gRPC status"))

    def on_reset(self, reason: int) -> None:
        self._socket.fail(Failure("closed", f"the server reset the call, with code {reason}"))
