"""One inference request over HTTP: its body to a `Request`, and its result to a reply."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from time import monotonic

from jitserve.core import request_ids
from jitserve.core.dispatcher import Dispatcher
from jitserve.core.errors import report
from jitserve.core.request import Request
from jitserve.transports import inline, timeouts, weighing
from jitserve.transports.body import Body
from jitserve.transports.compression import is_compressed
from jitserve.transports.exchange import BaseExchange
from jitserve.transports.http.codecs.file_inputs import is_upload
from jitserve.transports.http.codecs.large_json import decode_numbers
from jitserve.transports.http.codecs.messages import Decoded, Envelope, Reply
from jitserve.transports.http.codecs.v1 import decode_call
from jitserve.transports.http.codecs.v2 import decode_inference, stated_timeout
from jitserve.transports.http.inference_routes import Route
from jitserve.transports.http.open_body import OpenBody
from jitserve.transports.http.statuses import error_reply, status_of
from jitserve.transports.offload import Offload
from jitserve.wire import events
from jitserve.wire.datatypes import JSON_LENGTH_HEADER, Buffer
from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError

Respond = Callable[[Reply, str], None]
"""Takes the reply and the request's id."""

_ENCODING_HEADER = b"content-encoding"
_weigh_binary = partial(weighing.of_bytes, copies=1)
_CALLER_LEFT = 499  # As nginx logs it. It is never sent.
_EVENT_HEADERS = (
    (b"content-type", events.MEDIA_TYPE.encode() + b"; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # For nginx.
)


class Exchange(BaseExchange[Decoded]):
    """`respond` is called once, perhaps before `start` returns, unless the caller leaves."""

    _body: Body | None
    _events: OpenBody | None = None
    """Set at the first event. Until then, an error has its own status."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        offload: Offload,
        route: Route,
        headers: Mapping[bytes, bytes],
        respond: Respond,
    ) -> None:
        self._dispatcher = dispatcher
        self._offload = offload
        self._route = route
        self._headers = headers
        self._respond = respond
        self._request = Request(route.target, self._reply, monotonic(), route.origin, headers)
        self._request.id = request_ids.request_id(headers.get(request_ids.HEADER))
        self._body = None
        self._compressed = False
        self._json_length: int | None = None

    def start(self, body: bytes | None) -> None:
        """`body` is all of it, if it came with the headers. Otherwise `feed` it, and `end`."""
        dispatcher, request, headers = self._dispatcher, self._request, self._headers
        try:
            size = int(headers.get(b"content-length", 0)) if body is None else len(body)
            self._admit(size)
            if (
                JSON_LENGTH_HEADER in headers
                or timeouts.HEADER in headers
                or _ENCODING_HEADER in headers
            ):
                self._read_headers()
            must_wait = self._compressed or (request.version and request.version.dormancy)
            if body is not None and size <= inline.INLINE_JSON_BYTES and not must_wait:
                self._decode_at_once(body)
                return
            dispatcher.start_upload(request, size)
            self._body = Body(size, self._json_length or 0)
        except Exception as error:
            dispatcher.fail(request, error)
            return
        if body is not None:
            self.feed(body)
            self.end()

    def feed(self, chunk: bytes) -> None:
        try:
            if self._body is not None:
                self._dispatcher.count_upload(self._request, len(chunk))
                self._body.add(chunk)
        except Exception as error:
            self.fail(error)

    def room(self) -> memoryview | None:
        """Where the connection may put the rest of the body itself, and then call `received`."""
        return None if self._body is None else self._body.room()

    def received(self, count: int) -> None:
        try:
            if self._body is not None:
                self._dispatcher.count_upload(self._request, count)
                self._body.size += count
        except Exception as error:
            self.fail(error)

    def end(self) -> None:
        """The whole body has arrived."""
        body, self._body = self._body, None
        try:
            if body is not None:
                self._decode(body.contents())
        except Exception as error:
            self.fail(error)

    def abandon(self) -> None:
        """The caller has gone."""
        self._stop_work()
        self._request.status = _CALLER_LEFT
        self._dispatcher.cancel(self._request)

    def _admit(self, size: int) -> None:
        self._dispatcher.admit(self._request, size)

    def _refusal(self, error: BaseException) -> Reply:
        return error_reply(error, self._request.id)

    def _read_headers(self) -> None:
        headers = self._headers
        if _ENCODING_HEADER in headers:
            self._compressed = is_compressed(headers[_ENCODING_HEADER])
        if JSON_LENGTH_HEADER in headers and self._route.decoder is decode_inference:
            self._json_length = _parse_length(headers[JSON_LENGTH_HEADER])
        if timeouts.HEADER in headers:
            self._request.timeout = timeouts.parse_seconds(headers[timeouts.HEADER])

    def _envelope(self, body: Buffer) -> Envelope:
        request = self._request
        request.received_at, request.nbytes = monotonic(), len(body)
        self._source = body
        return Envelope(
            body,
            self._json_length,
            {} if request.version is None else request.version.signatures,
            "forward" if request.function is None else request.function.name,
            self._headers.get(b"content-type", b""),
            self._route.query,
        )

    def _decode_at_once(self, body: Buffer) -> None:
        self._submit(self._route.decoder(self._envelope(body)))

    def _decode(self, source: Buffer) -> None:
        request = self._request
        must_wait = self._dispatcher.needs_load_first(request)
        if not must_wait and not self._compressed and self._is_quick(len(source)):
            self._decode_at_once(source)
            return
        envelope = self._envelope(source)
        if must_wait:
            is_short = not self._compressed and envelope.json_bytes <= inline.INLINE_JSON_BYTES
            can_state = is_short and self._route.decoder is decode_inference
            self._wait_for_load(stated_timeout(envelope) if can_state else None)
            return
        self._dispatcher.start_decoding(request)
        model = "" if request.version is None else request.version.model
        body, work = envelope.body, partial(self._decode_on_thread, replace(envelope, body=b""))
        if self._compressed:
            start = partial(self._offload.inflate, model, body, work)
        else:
            start = partial(self._offload.decode, model, len(body), partial(work, body))
        self._offload_job(start, self._submit)

    def _decode_again(self, source: Buffer) -> None:
        self._dispatcher.start_upload(self._request, len(source))
        self._decode(source)

    def _decode_on_thread(self, envelope: Envelope, body: Buffer) -> Decoded:
        """Much JSON goes on to another process, unless it is plainly numbers."""
        decoder, whole = self._route.decoder, replace(envelope, body=body)
        if whole.json_bytes <= inline.INLINE_JSON_BYTES or (
            decoder is decode_call
            and is_upload(envelope.signatures[envelope.function], envelope.content_type, body)
        ):
            return decoder(whole)
        if self._route.api is None and (decoded := decode_numbers(decoder, whole)):
            return decoded
        peak_bytes = weighing.of_json(memoryview(body)[: whole.json_bytes])
        decode = partial(envelope.decode_with, decoder)
        return self._offload.processes.decode(decode, body, peak_bytes)

    def _is_quick(self, size: int) -> bool:
        length, function = self._json_length, self._request.function
        if size <= inline.INLINE_JSON_BYTES:
            return True
        if length is None or length > inline.INLINE_JSON_BYTES or function is None:
            return False
        return inline.is_quick_to_read(function.signature, size)

    def _reply(self, request: Request) -> None:
        if self._is_stream and (self._events or request.error is None):
            self._end_events(request)
            return
        if request.error is not None:
            self._stop_work()
            self._send(self._refusal(request.error))
            return
        self._encode(self._succeed)

    def _encode(self, step: Callable[[Reply], None]) -> None:
        request = self._request
        assert request.version is not None
        results, decoded = request.outputs, self._decoded
        model, version = request.target.model, request.version.name
        try:
            if inline.is_quick_to_write(results) and not decoded.is_slow_to_encode:
                step(decoded.encode(model, version, results))
            elif decoded.is_all_binary and inline.is_quick_to_copy(results):
                self._check_room_to_copy()
                step(decoded.encode(model, version, results))
            else:
                encode = partial(decoded.encode, model, version, results)
                weigh = _weigh_binary if decoded.is_all_binary else weighing.of_text
                self._encode_on_thread(encode, weigh, step)
        except Exception as error:
            self.fail(error)

    def _succeed(self, reply: Reply) -> None:
        try:
            self._send(reply)
        finally:
            self._dispatcher.finish(self._request)

    def _send(self, reply: Reply) -> None:
        request = self._request
        request.status = reply.status
        if request.version is not None:
            reply.headers += request.version.header
        self._respond(reply, request.id)

    def _takes_stream(self) -> bool:
        return self._route.api is None and events.are_accepted(self._headers.get(b"accept", b""))

    def _send_value(self, resume: Callable[[], None], reply: Reply) -> None:
        length = dict(reply.headers).get(JSON_LENGTH_HEADER)
        event = events.value_event(bytes(reply.body), None if length is None else int(length))
        self._open_events().write(event, resume)

    def _end_events(self, request: Request) -> None:
        self._stop_work()
        body, error = self._open_events(), request.error
        if error is None:
            body.end(events.END_EVENT)
            self._dispatcher.finish(request)
        else:
            status = request.status = status_of(error)
            body.end(events.error_event(status, report(error, request.id)))

    def _open_events(self) -> OpenBody:
        if self._events is None:
            self._events = OpenBody()
            self._send(Reply(200, b"", _EVENT_HEADERS, self._events))
        return self._events


def _parse_length(value: bytes) -> int:
    if not value.isdigit() or len(value) > 18:
        text = quote(value.decode("latin-1"))
        raise InputError(f"Inference-Header-Content-Length is {text}, expected a number of bytes.")
    return int(value)
