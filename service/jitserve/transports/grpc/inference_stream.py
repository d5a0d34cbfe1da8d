"""`ModelStreamInfer`: many requests on one call. They start in order, and are answered in order."""

import asyncio

from jitserve.core.dispatcher import Dispatcher
from jitserve.transports.grpc import stream_codec
from jitserve.transports.grpc.rpc import Rpc
from jitserve.transports.grpc.statuses import status_for
from jitserve.transports.grpc.stream_exchange import StreamExchange
from jitserve.transports.offload import Offload
from jitserve.wire.grpc.calls import PREFIX, Code
from jitserve.wire.grpc.frames import Reason
from jitserve.wire.grpc.headers import Headers
from jitserve.wire.grpc.http2 import Http2
from jitserve_engines.errors import InputError, TooLargeError, UnavailableError

_MOST_UNANSWERED = 64
_MOST_HELD_BYTES = 8 << 20  # Of requests under way, and of replies that wait for their turn.
_START_BYTES = 1 << 10  # Of a message. They have its names and its id.
_STATUS_HEADER = b"triton_grpc_error"


class InferenceStream(Rpc):
    """It takes its client's data only as far as it starts requests, so the rest waits there."""

    is_paced = True

    def __init__(
        self,
        offload: Offload,
        dispatcher: Dispatcher,
        connection: Http2,
        stream_id: int,
        fields: Headers,
    ) -> None:
        super().__init__(connection, stream_id, fields)
        self._offload = offload
        self._dispatcher = dispatcher
        self._fails_whole = fields.get(_STATUS_HEADER, b"").lower() == b"true"
        self._unread = bytearray()
        self._exchanges: dict[StreamExchange, int] = {}  # In order, with their messages' sizes.
        self._newest: StreamExchange | None = None
        self._missing = 0  # Of the newest one's message.
        self._will_advance = self._is_stopping = False

    def start(self) -> None:
        try:
            self._dispatcher.check_key(self.headers.get(b"authorization"))
        except Exception as error:
            self.fail(error)

    def wait(self) -> None:
        """It may stay open for as long as its client likes."""

    def wind_down(self) -> None:
        self._is_stopping = True
        self.advance()

    def on_data(self, data: bytes) -> None:
        if self.is_over:
            return
        self._unread += data
        if len(self._unread) > (
            most := self._dispatcher.settings.max_queue_bytes + _MOST_HELD_BYTES
        ):
            self.fail(TooLargeError(f"over {most} bytes wait on this stream, beyond its window."))
        self.advance()

    def on_drained(self) -> None:
        self.advance()

    def on_reset(self, reason: int) -> None:
        self.is_over = True
        exchanges, self._exchanges, self._newest = self._exchanges, {}, None
        for exchange in reversed(exchanges):  # Or the end of one would start the next.
            exchange.on_reset(reason)
        self._unread.clear()

    def fail(self, error: BaseException) -> None:
        self._end_with(*status_for(error, self.request_id))

    def count_unsent(self) -> int:
        return super().count_unsent() + self._count_replies()

    def advance(self) -> None:
        """In a step of its own, since its exchanges call it in the midst of theirs."""
        if not self._will_advance:
            self._will_advance = True
            asyncio.get_running_loop().call_soon(self._advance)

    def _advance(self) -> None:
        self._will_advance = False
        self._read()
        self._send_replies()
        if not self._missing and self._newest not in self._exchanges:
            self._newest = None  # Or an idle stream would keep its inputs and version.
        if self.is_over:
            return
        if self._has_a_cut_message():
            self.fail(InputError("the stream ends in the middle of a message."))
        elif self._exchanges or self._missing:
            return
        elif self.is_received and not self._unread:
            self.send((), is_last=True)
        elif self._is_stopping and not self.is_received:
            self.fail(UnavailableError("the server is stopping. Send what has no reply again."))

    def _read(self) -> None:
        taken = 0
        while self._unread and not self.is_over and (self._missing or self._may_start()):
            exchange = self._newest if self._missing else self._start_exchange()
            assert exchange is not None
            data = bytes(memoryview(self._unread)[: self._missing])
            del self._unread[: len(data)]
            self._missing -= len(data)
            taken += len(data)
            exchange.is_received = not self._missing
            exchange.on_data(data)
        if taken and not (self.is_over or self.is_received):
            self.connection.allow_more(self, taken)

    def _may_start(self) -> bool:
        return (
            self._next_size() is not None
            and (self._newest is None or not self._newest.holds_back_the_next)
            and (self.is_received or not self._is_stopping)
            and self.unsent is None
            and len(self._exchanges) < _MOST_UNANSWERED
            and sum(self._exchanges.values()) + self._count_replies() < _MOST_HELD_BYTES
        )

    def _next_size(self) -> int | None:
        """Of the next message with its prefix, once its start has arrived."""
        if len(self._unread) < PREFIX.size:
            return None
        size: int = PREFIX.size + PREFIX.unpack_from(self._unread)[1]
        return size if len(self._unread) >= min(size, _START_BYTES) else None

    def _start_exchange(self) -> StreamExchange:
        size = self._missing = self._next_size() or 0
        start = (
            b"" if self._unread[0] else bytes(self._unread[PREFIX.size : min(size, _START_BYTES)])
        )
        call_id = stream_codec.id_at_start(start)
        exchange = StreamExchange(self._offload, self._dispatcher, self, self, call_id)
        self._newest, self._exchanges[exchange] = exchange, size
        exchange.start()
        return exchange

    def _send_replies(self) -> None:
        is_first = True
        for exchange in list(self._exchanges):
            if self.is_over or (exchange.keeps_its_place and not is_first):
                continue
            if exchange.replies:
                replies, exchange.replies = exchange.replies, []
                self.send(replies, is_last=False)
            if exchange.failure is not None and self._fails_whole:
                self._end_with(*exchange.failure)
            elif exchange.is_over:
                if exchange.failure is not None:
                    self.send(exchange.failure_reply(), is_last=False)
                del self._exchanges[exchange]
                if self._unread:
                    self.advance()
            elif exchange.keeps_its_place:
                is_first = False
            if exchange.resume is not None and self.unsent is None:
                resume, exchange.resume = exchange.resume, None
                resume()

    def _has_a_cut_message(self) -> bool:
        if not self.is_received:
            return False
        return bool(self._missing or (self._unread and self._next_size() is None))

    def _count_replies(self) -> int:
        return sum(len(piece) for each in self._exchanges for piece in each.replies)

    def _end_with(self, code: Code, details: str) -> None:
        if not self.is_over:
            self.on_reset(Reason.NO_ERROR)
            self.send_status(code, details)
