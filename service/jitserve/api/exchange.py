"""One inference request: admit, read, decode, queue, encode, reply.

It is driven by callbacks on the event loop, because a task for each request would cost as much
as all of these steps do for a small model. A transport calls `feed`, `end` and `abandon`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from jitserve.api import offload, request_ids
from jitserve.api.body import Body
from jitserve.api.codecs.compression import is_compressed
from jitserve.api.codecs.messages import Buffer, Decoded, Envelope, Reply, one_seed
from jitserve.api.codecs.python_calls import PythonCall, is_upload
from jitserve.api.codecs.v1 import decode_call, decode_predict
from jitserve.api.codecs.v2 import JSON_LENGTH_HEADER, decode_inference
from jitserve.api.inference_routes import Route
from jitserve.api.statuses import SlowUploadError, classify, error_reply
from jitserve.api.turns import Job
from jitserve.functions.invocation import Invocation
from jitserve.functions.request import Request
from jitserve.repository.served import ServedFunction, ServedVersion
from jitserve.scheduling.call import Call
from jitserve.signature import not_found, quote
from jitserve_engines.errors import DeadlineError, InputError, TooLargeError
from jitserve_engines.signature import Array

if TYPE_CHECKING:
    from jitserve.api.gateway import Gateway

Respond = Callable[[Reply, bytes], None]
"""Takes the reply and the request's id."""

TIMEOUT_HEADER = b"x-request-timeout"
_OPTIONAL_HEADERS = frozenset([b"content-encoding", JSON_LENGTH_HEADER, TIMEOUT_HEADER])
_CALLER_LEFT = 499  # As nginx logs it. It is never sent.


class Exchange:
    __slots__ = (
        *("route", "headers", "id", "version", "function", "device", "status", "expires_at"),
        *("started_at", "received_at", "queued_at", "run_started_at", "run_ended_at", "ended_at"),
        *("_gateway", "_respond", "_body", "_held_bytes", "_compressed", "_json_length"),
        *("_callers_timeout", "_work", "_decoded", "_call", "_samples", "_output_bytes"),
    )
    _decoded: Decoded

    def __init__(
        self, gateway: "Gateway", route: Route, headers: Mapping[bytes, bytes], respond: Respond
    ) -> None:
        self.route = route
        self.headers = headers
        self.id = request_ids.request_id(headers.get(request_ids.HEADER))
        self.version: ServedVersion | None = None
        self.function: ServedFunction | None = None
        self.device: str | None = None
        self.status = self._samples = 0
        self.started_at = monotonic()
        self.received_at = self.queued_at = self.ended_at = 0.0
        self.run_started_at = self.run_ended_at = 0.0
        self.expires_at = self._callers_timeout = math.inf
        self._gateway = gateway
        self._respond: Respond | None = respond
        self._body: Body | None = None
        self._held_bytes: int | None = None
        self._compressed = False
        self._json_length: int | None = None
        self._work: Job | None = None
        self._output_bytes = 0
        self._call: Call | None = None

    def admit(self, body: bytes | None = None) -> None:
        """Refuse what can be refused before the body is read, and lease a version.

        `body` is all of a small body, if it came with the headers.
        """
        gateway, headers = self._gateway, self.headers
        try:
            if gateway.access.is_guarded:
                gateway.access.check(headers.get(b"authorization"))
            version = self._lease()
            size = int(headers.get(b"content-length", 0)) if body is None else len(body)
            self._check_size(size)
            if not _OPTIONAL_HEADERS.isdisjoint(headers):
                self._read_headers()
            if self.function is not None and not self.function.lane.queue.has_room(0):
                gateway.scheduler.check_room(self.function.lane)
            if body is None or self._compressed:
                self._await_body(version, size)
        except Exception as error:
            self.fail(error)
        if body is not None and self._respond is not None:
            self._decode(body)

    def feed(self, chunk: bytes) -> None:
        if (body := self._body) is not None:
            try:
                self._hold(len(chunk))
                body.add(chunk)
            except Exception as error:
                self.fail(error)

    def room(self) -> memoryview | None:
        """Where a transport may put the rest of the body itself, and then call `received`."""
        return None if self._body is None else self._body.room()

    def received(self, count: int) -> None:
        if (body := self._body) is not None:
            try:
                self._hold(count)
                body.size += count
            except Exception as error:
                self.fail(error)

    def end(self) -> None:
        """The whole body has arrived."""
        if self._body is not None:
            self._decode(self._body.contents())

    def _decode(self, body: Buffer) -> None:
        assert self.version is not None
        self._body = None
        self.received_at = monotonic()
        function = self.function
        name = "forward" if function is None else function.name
        envelope = Envelope(body, self._json_length, self.version.signatures, name)
        if function is not None and function.python is not None:
            self._note_upload(function, envelope)
        try:
            if not self._compressed and (
                len(envelope.body) <= offload.INLINE_JSON_BYTES or self._is_cheap_binary(envelope)
            ):
                self._submit(self.route.decoder(envelope))
                return
            self._expire_after((self.function or self._gateway.settings).timeout)
            done = partial(self._resume, self._submit)
            decode = self._gateway.offload.decode
            self._work = decode(
                self.version.model, self.route.decoder, envelope, self._compressed, done
            )
        except Exception as error:
            self.fail(error)

    def abandon(self) -> None:
        """The caller has gone."""
        if self._respond is not None:
            self._close(_CALLER_LEFT, "cancelled")

    def expire(self) -> None:
        waited = self.expires_at - self.started_at
        if self.received_at or waited < self._gateway.settings.upload_timeout - 1e-6:
            state = "running" if self._call and self._call.batch else "waiting"
            self.fail(DeadlineError(f"the call's deadline of {waited:.3g} s passed while {state}."))
        else:
            self.fail(SlowUploadError(f"the body did not arrive within {waited:.3g} s."))

    def fail(self, error: BaseException) -> None:
        if (respond := self._respond) is not None:
            self._close(*classify(error))
            respond(error_reply(error, self.id), self.id)
        error.__traceback__ = None  # Its frames hold the request's tensors, in a cycle.

    def _lease(self) -> ServedVersion:
        route, repository = self.route, self._gateway.repository
        if route.decoder is decode_inference:
            model, name = repository.split_name(route.model)
        else:
            model, name = repository.model(route.model), route.function
        version = self.version = model.version(route.version)
        version.leases += 1
        if name is not None:
            self.function = version.function(name)
        elif route.decoder is not decode_predict:  # There, the body names the function.
            self.function = default_function(version)
        return version

    def _read_headers(self) -> None:
        headers = self.headers
        if b"content-encoding" in headers:
            self._compressed = is_compressed(headers[b"content-encoding"])
        if JSON_LENGTH_HEADER in headers and self.route.decoder is decode_inference:
            self._json_length = _parse_length(headers[JSON_LENGTH_HEADER])
        if TIMEOUT_HEADER in headers:
            self._callers_timeout = _parse_seconds(headers[TIMEOUT_HEADER])

    def _await_body(self, version: ServedVersion, announced: int) -> None:
        self._gateway.uploads.open(version.model, announced)
        self._held_bytes = 0
        self._body = Body(announced, self._json_length or 0)
        timeout = self._gateway.settings.upload_timeout
        self._expire_after(min(timeout, self.function.timeout) if self.function else timeout)

    def _hold(self, more: int) -> None:
        assert self.version is not None and self._held_bytes is not None
        self._check_size(self._held_bytes + more)
        self._gateway.uploads.grow(self.version.model, more)
        self._held_bytes += more

    def _check_size(self, size: int) -> None:
        if size > (limit := self._gateway.settings.max_body):
            raise TooLargeError(
                f"the body has {size} bytes or more, and the limit is {limit}. "
                "Send fewer rows, send tensors as bytes, or raise --max-body."
            )

    def _note_upload(self, function: ServedFunction, envelope: Envelope) -> None:
        """A form or raw bytes has no JSON, so it needs no process to decode it."""
        kind = envelope.content_type = self.headers.get(b"content-type", b"")
        is_plain = self.route.decoder is decode_call and not self._compressed
        if is_plain and is_upload(function.signature, kind, envelope.body):
            envelope.json_length = 0

    def _is_cheap_binary(self, envelope: Envelope) -> bool:
        is_small = len(envelope.body) <= offload.INLINE_BINARY_BYTES
        specs = self.function.signature.inputs if self.function else ()
        has_strings = any(spec.dtype.hasobject for spec in specs)  # They are read one by one.
        has_little_json = offload.json_bytes(envelope) <= offload.INLINE_JSON_BYTES
        return is_small and has_little_json and not has_strings

    def _expire_after(self, timeout: float) -> None:
        """A caller may shorten the server's limit, but not lengthen it."""
        if self._callers_timeout < timeout:
            timeout = self._callers_timeout
        self.expires_at = self.started_at + timeout
        self._gateway.deadlines.watch(self)

    def _resume(self, step: Callable[[Any], None], work: "Future[Any]") -> None:
        self._work = None
        if self._respond is not None:
            try:
                step(work.result())
            except Exception as error:
                self.fail(error)

    def _submit(self, decoded: Decoded) -> None:
        assert self.version is not None
        gateway = self._gateway
        function = self.function = self.version.functions[decoded.function]
        if self._held_bytes is not None:
            self._release_upload()
        self._decoded = decoded
        if self.route.seeds:
            decoded.seed = one_seed(decoded.seed, *self.route.seeds)
        asked = decoded.timeout
        self._expire_after(function.timeout if asked is None else min(function.timeout, asked))
        if monotonic() >= self.expires_at:
            self.expire()
            return
        inputs = decoded.inputs if function.python is None else self._invoke(function).as_inputs()
        call = Call(inputs, self._computed, decoded.seed)
        is_alone = len(gateway.deadlines.watched) == 1
        gateway.scheduler.submit(function.lane, call, is_alone)
        self._call = call
        self.queued_at = call.queued_at
        if is_alone:
            gateway.scheduler.hurry()

    def _invoke(self, function: ServedFunction) -> Invocation:
        gateway, version, decoded = self._gateway, self.version, self._decoded
        assert version is not None and isinstance(decoded, PythonCall)
        request = Request(
            gateway.repository,
            gateway.scheduler,
            version,
            self.id.decode(),
            self.expires_at,
            is_alone=lambda: len(gateway.deadlines.watched) == 1,
        )
        deliver = partial(decoded.take_result, self.route.model, version.name)
        return Invocation(
            request,
            (version, function),
            decoded.arguments,
            deliver,
            decoded.nbytes,
            seed=decoded.seed,
        )

    def _computed(self, call: Call) -> None:
        assert self.version is not None
        self._call, self._samples = None, call.samples
        if (batch := call.batch) is not None:
            self.device = batch.device
            self.run_started_at, self.run_ended_at = batch.started_at, batch.ended_at
        if call.error is not None:
            self.fail(call.error)
            return
        model, version, elements = self.route.model, self.version.name, 0
        try:
            for array in call.outputs:
                elements += array.size or math.prod(filter(None, array.shape))  # Or its `[]`s.
            if elements <= offload.INLINE_ELEMENTS or self._is_cheap_copy(call.outputs):
                self._succeed(self._decoded.encode(model, version, call.outputs))
            else:
                self._encode_elsewhere(self.version, call.outputs)
        except Exception as error:
            self.fail(error)

    def _is_cheap_copy(self, outputs: Sequence[Array]) -> bool:
        is_small = sum(array.nbytes for array in outputs) <= offload.INLINE_BINARY_BYTES
        has_strings = any(array.dtype.hasobject for array in outputs)
        return is_small and not has_strings and self._decoded.is_all_binary

    def _encode_elsewhere(self, version: ServedVersion, outputs: Sequence[Array]) -> None:
        assert self.function is not None
        self._output_bytes = sum(array.nbytes for array in outputs)
        self._gateway.scheduler.count_outputs(self.function.lane, self._output_bytes)
        encode = partial(self._decoded.encode, self.route.model, version.name, outputs)
        done = partial(self._resume, self._succeed)
        self._work = self._gateway.offload.encode(version.model, encode, done)

    def _succeed(self, reply: Reply) -> None:
        assert self._respond is not None
        self._respond(reply, self.id)
        self._close(reply.status, "ok")

    def _release_upload(self) -> None:
        if self._held_bytes is not None and self.version is not None:
            self._gateway.uploads.close(self.version.model, self._held_bytes)
            self._held_bytes = None

    def _close(self, status: int, outcome: str) -> None:
        gateway = self._gateway
        self._respond = self._body = None
        self.status, self.ended_at = status, monotonic()
        gateway.deadlines.watched.discard(self)
        if outcome != "ok":
            self._stop_work()
        if self._output_bytes and self.function is not None:
            gateway.scheduler.count_outputs(self.function.lane, -self._output_bytes)
        if self.version is not None:
            self.version.leases -= 1
            self._count(self.version, outcome)
        for observe in gateway.observers:
            observe(self)

    def _stop_work(self) -> None:
        self._release_upload()
        if self._work is not None:
            self._work.cancel()
        if self._call is not None and self.function is not None:
            if (batch := self._call.batch) is not None:
                self.device, self.run_started_at = batch.device, batch.started_at
            self._gateway.scheduler.cancel(self.function.lane, self._call)
        self._work = self._call = None

    def _count(self, version: ServedVersion, outcome: str) -> None:
        if (function := self.function or version.functions.get("forward")) is None:
            return
        if self.function is None and self.route.decoder is not decode_predict:
            return  # It named a function that does not exist.
        statistics = function.statistics[self.device or function.devices]
        statistics.outcomes[outcome] += 1
        statistics.last_at = self.ended_at
        if outcome != "ok":
            statistics.failed_seconds += self.ended_at - self.started_at
            return
        statistics.samples += self._samples
        statistics.seconds.observe(self.ended_at - self.started_at)
        statistics.decode_seconds += self.queued_at - self.received_at
        statistics.queue_seconds += self.run_started_at - self.queued_at
        statistics.compute_seconds += self.run_ended_at - self.run_started_at
        statistics.encode_seconds += self.ended_at - self.run_ended_at


def default_function(version: ServedVersion) -> ServedFunction:
    """What V2 means by a model's bare name."""
    if (function := version.functions.get("forward")) is None:
        names = [f"{version.model}.{name}" for name in version.functions]
        raise not_found(f"model '{version.model}' has no function", "forward", names)
    return function


def _parse_length(value: bytes) -> int:
    if not value.isdigit() or len(value) > 18:
        text = quote(value.decode("latin-1"))
        raise InputError(f"Inference-Header-Content-Length is {text}, expected a number of bytes.")
    return int(value)


def _parse_seconds(value: bytes) -> float:
    try:
        if (seconds := float(value)) > 0:
            return seconds
    except ValueError:
        pass
    text = quote(value.decode("latin-1"))
    raise InputError(f"X-Request-Timeout is {text}, expected a positive number of seconds.")
