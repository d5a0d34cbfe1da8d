"""A call of any method but inference. Its messages are small, and read on the event loop."""

import asyncio
from time import monotonic
from typing import Any

from google.protobuf.json_format import ParseDict

from jitserve.core.dispatcher import Dispatcher
from jitserve.core.errors import SlowUploadError
from jitserve.telemetry.access_log import log_access
from jitserve.transports.compression import decompress
from jitserve.transports.grpc.rpc import Rpc, not_one_message
from jitserve.transports.grpc.statuses import status_for
from jitserve.transports.open_inference import Answer
from jitserve.wire.grpc.calls import PREFIX, Code, prefixed
from jitserve.wire.grpc.headers import Headers
from jitserve.wire.grpc.http2 import Http2
from jitserve.wire.grpc.messages import classes_of, parse
from jitserve_engines.errors import TooLargeError

_MAX_MESSAGE = 64 << 10
_MAX_MESSAGE_WITHOUT_KEY = 1 << 10


class SmallRpc(Rpc):
    """Unless its subclass says otherwise, it needs a key and takes one message."""

    needs_key = True
    is_stream = False

    def __init__(
        self, dispatcher: Dispatcher, connection: Http2, stream_id: int, fields: Headers
    ) -> None:
        super().__init__(connection, stream_id, fields)
        self.dispatcher = dispatcher
        self.path = fields.get(b":path", b"")
        self._started_at = monotonic()
        self._buffer = bytearray()
        self._timer: asyncio.TimerHandle | None = None

    def on_start(self) -> None:
        """May raise, to refuse the call before its message."""

    def on_message(self, message: Any) -> None:
        raise NotImplementedError

    def on_end(self) -> None:
        """It was answered, or its caller left."""

    def answer(self, answer: Answer, is_last: bool = True) -> None:
        """Takes the reply's fields. Those that only HTTP has are left out."""
        reply = ParseDict(answer, classes_of(self.path)[1](), ignore_unknown_fields=True)
        self.send([prefixed(reply.SerializeToString())], is_last)
        if is_last:
            self._end(Code.OK)

    def start(self) -> None:
        try:
            if self.needs_key:
                self.dispatcher.check_key(self.headers.get(b"authorization"))
            self.on_start()
        except Exception as error:
            self.fail(error)

    def wait(self) -> None:
        settings = self.dispatcher.settings
        seconds = settings.idle_timeout if self.is_stream else settings.upload_timeout
        error = SlowUploadError(f"no message arrived within {seconds:.3g} s.")
        self._stop_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.fail, error)

    def on_data(self, data: bytes) -> None:
        if self.is_over:
            return
        self._buffer += data
        try:
            (self._read_stream if self.is_stream else self._read_one)()
        except Exception as error:
            self.fail(error)

    def on_reset(self, reason: int) -> None:
        if not self.is_over:
            self.is_over = True
            self._end(Code.CANCELLED)

    def fail(self, error: BaseException) -> None:
        if not self.is_over:
            code, details = status_for(error, self.request_id)
            self.send_status(code, details)
            self._end(code)

    def _read_one(self) -> None:
        size = self._whole_size()
        if (size is None and self.is_received) or (size or len(self._buffer)) < len(self._buffer):
            raise not_one_message()
        if size is not None and self.is_received:
            self._stop_timer()
            self.on_message(self._take(size))

    def _read_stream(self) -> None:
        while (size := self._whole_size()) is not None:
            self.wait()
            self.on_message(self._take(size))
        if self.is_received:
            if self._buffer:
                raise not_one_message()
            self.send((), is_last=True)
            self._end(Code.OK)

    @property
    def _limit(self) -> int:
        return _MAX_MESSAGE if self.needs_key else _MAX_MESSAGE_WITHOUT_KEY

    def _whole_size(self) -> int | None:
        """Of the first message with its prefix, once it has arrived."""
        if len(self._buffer) < PREFIX.size:
            return None
        size: int = PREFIX.unpack_from(self._buffer)[1]
        if size > self._limit:
            raise TooLargeError(f"this method takes a message of at most {self._limit} bytes.")
        return PREFIX.size + size if len(self._buffer) >= PREFIX.size + size else None

    def _take(self, size: int) -> Any:
        is_compressed, data = self._buffer[0], bytes(self._buffer[PREFIX.size : size])
        del self._buffer[:size]
        if is_compressed:
            self.check_encoding()
            data = decompress(data, self._limit)
        return parse(classes_of(self.path)[0], data)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _end(self, code: Code) -> None:
        self._stop_timer()
        self.on_end()
        if self.dispatcher.settings.access_log:
            method = self.path.rpartition(b"/")[2].decode(errors="replace")
            log_access("gRPC", method, code.name, monotonic() - self._started_at, self.request_id)
