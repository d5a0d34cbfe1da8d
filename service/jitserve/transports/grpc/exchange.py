"""One inference call over gRPC: its message to a `Request`, and its result to a reply."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from time import monotonic
from typing import Any

from jitserve.core.dispatcher import Dispatcher
from jitserve.core.request import Origin, Request
from jitserve.core.target import Target
from jitserve.transports import inline, timeouts, weighing
from jitserve.transports.body import Body
from jitserve.transports.exchange import BaseExchange
from jitserve.transports.grpc import codec
from jitserve.transports.grpc.rpc import Rpc, not_one_message
from jitserve.transports.grpc.statuses import status_for
from jitserve.transports.offload import Offload
from jitserve.wire.datatypes import Buffer
from jitserve.wire.grpc.calls import PREFIX, Code, parse_timeout
from jitserve.wire.grpc.headers import Headers
from jitserve.wire.grpc.http2 import Http2
from jitserve.wire.grpc.messages import INFERENCE

_LONGEST_NAMES = 512
# A client gives up a little before the deadline that it sent, which it rounded up, passes here.
_EARLY_SHARE, _EARLY_SECONDS = 0.02, 0.025


def _route(method: str, model: str, version: str) -> tuple[Target, Origin]:
    path = f"{method} {model[:_LONGEST_NAMES]}".rstrip()
    attributes = {"rpc.system.name": "grpc", "rpc.method": INFERENCE.path(method)[1:].decode()}
    origin = Origin("gRPC", path, attributes, "rpc.response.status_code")
    return Target(model, version or None, is_dotted=True), origin


_kept_route = lru_cache(maxsize=1024)(_route)
_NO_TARGET, _NO_ORIGIN = _route(codec.METHOD, "", "")


class Exchange(BaseExchange[codec.Decoded], Rpc):
    _body: Body | None
    _start = b""
    """What has arrived before there is a `_body`."""
    _method = codec.METHOD

    def __init__(
        self,
        offload: Offload,
        dispatcher: Dispatcher,
        connection: Http2,
        stream_id: int,
        fields: Headers,
    ) -> None:
        super().__init__(connection, stream_id, fields)
        self._dispatcher = dispatcher
        self._offload = offload
        self._request = Request(_NO_TARGET, self._reply, monotonic(), _NO_ORIGIN, fields)
        self._request.id = self.request_id
        self._body = None
        self._size = 0  # As its prefix announces it.

    def start(self) -> None:
        fields, request = self.headers, self._request
        try:
            self._dispatcher.check_key(fields.get(b"authorization"))
            if b"grpc-timeout" in fields:
                request.timeout = parse_timeout(fields[b"grpc-timeout"])
            if timeouts.HEADER in fields:
                seconds = timeouts.parse_seconds(fields[timeouts.HEADER])
                request.timeout = min(request.timeout, seconds)
        except Exception as error:
            self.fail(error)

    def wait(self) -> None:
        try:
            if self._request.upload_bytes is None:
                self._dispatcher.start_upload(self._request, 0)
        except Exception as error:
            self.fail(error)

    def on_data(self, data: bytes) -> None:
        if self.is_over:
            return
        try:
            if self.is_received and self._body is None:
                self._read(self._start + data)
                return
            self._gather(data)
            if self.is_received and (body := self._body) is not None:
                self._body = None
                self._read(body.contents())
        except Exception as error:
            self.fail(error)

    def on_reset(self, reason: int) -> None:
        request = self._request
        if self.is_over:
            return
        self.is_over = True
        self._stop_work()
        is_late = monotonic() - request.started_at >= (
            request.timeout * (1 - _EARLY_SHARE) - _EARLY_SECONDS
        )
        request.status = (Code.DEADLINE_EXCEEDED if is_late else Code.CANCELLED).name
        self._dispatcher.cancel(request, is_late)

    def _gather(self, data: bytes) -> None:
        count = len(data)
        if self._body is None:
            data, self._start = self._start + data, b""
            if len(data) < PREFIX.size:
                self._start = data
                return
            self._body, count = self._open_body(data), len(data) - PREFIX.size
        if self._body.size + len(data) > PREFIX.size + self._size:
            raise not_one_message()
        self._dispatcher.count_upload(self._request, count)
        self._body.add(data)

    def _open_body(self, data: bytes) -> Body:
        """Whatever can be refused is, as soon as the message's first bytes show it."""
        is_compressed, self._size = PREFIX.unpack_from(data)
        start = b"" if is_compressed else data[PREFIX.size : _LONGEST_NAMES]
        if (names := codec.names_at_start(start)) is not None:
            self._admit(*names, self._size)
        self._dispatcher.check_size(self._size)
        self._start_upload(self._size)
        total = PREFIX.size + self._size
        return Body(total, aligned_at=total)  # Raw contents come last.

    def _read(self, body: Buffer) -> None:
        """The whole request has arrived."""
        size = len(body) - PREFIX.size
        if size < 0 or PREFIX.unpack_from(body)[1] != size:
            raise not_one_message()
        self._request.received_at = monotonic()
        data = memoryview(body)[PREFIX.size :]
        if not body[0] and size <= inline.INLINE_BINARY_BYTES:
            self._decode(codec.parse_request(data))
            return
        if body[0]:
            self.check_encoding()
            model = self._start_decoding(size)
            start = partial(self._offload.inflate, model, data, codec.parse_request)
            self._offload_job(start, self._decode)
        else:
            self._in_thread(partial(codec.parse_request, data), size, self._decode)

    def _decode(self, parsed: codec.Parsed) -> None:
        request, message = self._request, parsed.message
        self._admit(message.model_name, message.model_version, parsed.size)
        self._source, request.nbytes = parsed, parsed.size
        if request.function is None or self._dispatcher.needs_load_first(request):
            self._wait_for_load(codec.stated_timeout(parsed))
            return
        signature = request.function.signature
        if parsed.unparsed is not None:
            decode = partial(codec.decode_whole, signature)
            peak = weighing.of_message(signature, parsed.unparsed)
            work = partial(self._offload.processes.decode, decode, parsed.unparsed, peak)
            self._in_thread(work, parsed.size, self._submit)
        elif parsed.size <= inline.INLINE_JSON_BYTES or (
            parsed.raw and inline.is_quick_to_read(signature, parsed.size)
        ):
            self._submit(codec.decode(signature, parsed))
        else:
            self._in_thread(partial(codec.decode, signature, parsed), parsed.size, self._submit)

    def _decode_again(self, source: codec.Parsed) -> None:
        self._decode(source)

    def _admit(self, model: str, version: str, size: int) -> None:
        request = self._request
        is_short = len(model) + len(version) <= _LONGEST_NAMES
        target, request.origin = (_kept_route if is_short else _route)(self._method, model, version)
        if request.version is None or target != request.target:
            request.target = target
            self._dispatcher.admit(request, size)

    def _start_upload(self, size: int) -> None:
        if self._request.upload_bytes is None:
            self._dispatcher.start_upload(self._request, size)

    def _in_thread(self, work: Callable[[], Any], size: int, step: Callable[[Any], None]) -> None:
        model = self._start_decoding(size)
        self._offload_job(partial(self._offload.decode, model, size, work), step)

    def _start_decoding(self, size: int) -> str:
        """It counts as an upload meanwhile. Returns its model, if that is known."""
        request = self._request
        self._start_upload(size)
        if (more := size - (request.upload_bytes or 0)) > 0:
            self._dispatcher.count_upload(request, more)
        self._dispatcher.start_decoding(request)
        return request.version.model if request.version else ""

    def _reply(self, request: Request) -> None:
        if request.error is not None:
            self._stop_work()
            code, details = status_for(request.error, request.id)
            request.status = code.name
            self.send_status(code, details, request.version.name if request.version else None)
            return
        self._encode(self._succeed)

    def _encode(self, step: Callable[[Sequence[Buffer]], None]) -> None:
        request = self._request
        assert request.version is not None
        results, version = request.outputs, request.version
        arguments = self._decoded, request.target.model, version.name, results
        try:
            if inline.is_quick_to_write(results) or inline.is_quick_to_copy(results):
                self._check_room_to_copy()
                step(codec.encode(*arguments))
                return
            weigh = partial(weighing.of_bytes, copies=0)
            self._encode_on_thread(partial(codec.encode, *arguments), weigh, step)
        except Exception as error:
            self.fail(error)

    def _succeed(self, pieces: Sequence[Buffer]) -> None:
        self._request.status = "OK"
        self._dispatcher.finish(self._request)
        self.send(pieces, is_last=True)
