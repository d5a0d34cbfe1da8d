"""One message of a `ModelStreamInfer` call. It is a request like any other, but for its replies."""

from collections.abc import Callable, Sequence
from typing import Protocol

from jitserve.core.dispatcher import Dispatcher
from jitserve.core.request import Request
from jitserve.transports.grpc import codec, stream_codec
from jitserve.transports.grpc.exchange import Exchange
from jitserve.transports.grpc.rpc import Rpc
from jitserve.transports.offload import Offload
from jitserve.wire.datatypes import Buffer
from jitserve.wire.grpc.calls import Code


class Owner(Protocol):
    def advance(self) -> None:
        """One of its exchanges has got further."""


class StreamExchange(Exchange):
    """It sends nothing itself. Its owner takes `replies` when it is their turn."""

    _method = stream_codec.METHOD

    def __init__(
        self, offload: Offload, dispatcher: Dispatcher, rpc: Rpc, owner: Owner, call_id: str
    ) -> None:
        """`call_id` is the message's `id`, as far as its first bytes show it."""
        super().__init__(offload, dispatcher, rpc.connection, rpc.id, rpc.headers)
        self.replies: list[Buffer] = []
        self.resume: Callable[[], None] | None = None
        """Lets its function yield the next value."""
        self.failure: tuple[Code, str] | None = None
        self._is_submitted = False
        self._owner = owner
        self._call_id = call_id

    @property
    def keeps_its_place(self) -> bool:
        """A long stream must not hold up the others, if its id tells its replies from theirs."""
        return not (self._is_stream and self._call_id)

    @property
    def holds_back_the_next(self) -> bool:
        """That may be a later step, which must neither overtake it nor be refused for waiting."""
        if self.is_over:
            return False
        return not self._is_submitted or (
            self._request.step is not None and self._dispatcher.sequences.lines.is_crowded
        )

    def send(self, pieces: Sequence[Buffer], is_last: bool) -> None:
        self._end(stream_codec.wrapped(pieces, is_final=True) if pieces else ())

    def send_status(self, code: Code, details: str, version: str | None = None) -> None:
        self.failure = code, details
        self._end(())

    def failure_reply(self) -> list[Buffer]:
        assert self.failure is not None
        return stream_codec.failure(self._request.target.model, self._call_id, self.failure[1])

    def _decode(self, parsed: codec.Parsed) -> None:
        self._call_id = parsed.message.id or self._call_id
        super()._decode(parsed)

    def _submit(self, decoded: codec.Decoded) -> None:
        self._call_id = decoded.id
        super()._submit(decoded)
        assert self._request.version is not None
        self._is_submitted = self._request.version.dormancy is None
        self._owner.advance()

    def _takes_stream(self) -> bool:
        return True

    def _send_value(self, resume: Callable[[], None], reply: Sequence[Buffer]) -> None:
        self.replies += stream_codec.wrapped(reply, is_final=False)
        self.resume = resume
        self._owner.advance()

    def _reply(self, request: Request) -> None:
        if request.error is not None or not self._is_stream:
            super()._reply(request)
            return
        call = self._decoded
        assert request.version is not None
        call.outputs = ()
        empty = codec.encode(call, request.target.model, request.version.name, ())
        self._succeed(empty if call.wants_empty_end else ())

    def _end(self, pieces: Sequence[Buffer]) -> None:
        self.replies += pieces
        self.is_over, self.resume = True, None
        self._owner.advance()
