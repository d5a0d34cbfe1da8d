"""A target that is reached over gRPC."""

import asyncio
import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from google.protobuf.json_format import MessageToDict

from jitserve.bench.connection import Connection, Endpoint, Failure
from jitserve.bench.grpc_socket import GrpcRequest, GrpcSocket, failure_kind
from jitserve.bench.script import Script
from jitserve.bench.target import Prepared, Subject, Target
from jitserve.client.addresses import Verify, server_url
from jitserve.client.bodies import tensor_bytes
from jitserve.wire.datatypes import DATATYPES
from jitserve.wire.grpc import frames, headers
from jitserve.wire.grpc.calls import CONTENT_TYPE, PREFIX, Code, prefixed
from jitserve.wire.grpc.fields import varint
from jitserve.wire.grpc.messages import INFERENCE, classes_of, parse
from jitserve.wire.steps import Step
from jitserve_engines import errors
from jitserve_engines.tensors.signature import Array

_INFER, _STREAM_INFER = map(INFERENCE.path, ("ModelInfer", "ModelStreamInfer"))
_METHODS: dict[Subject, str] = {
    "server": "ServerMetadata",
    "metadata": "ModelMetadata",
    "config": "ModelConfig",
    "statistics": "ModelStatistics",
}
_REFUSALS: dict[str, type[errors.Error]] = {
    failure_kind(Code.INVALID_ARGUMENT): errors.InputError,
    failure_kind(Code.RESOURCE_EXHAUSTED): errors.TooLargeError,
    failure_kind(Code.NOT_FOUND): errors.NotFoundError,
    failure_kind(Code.UNAUTHENTICATED): errors.UnauthorizedError,
    failure_kind(Code.PERMISSION_DENIED): errors.ForbiddenError,
    failure_kind(Code.UNIMPLEMENTED): errors.Error,
}


class GrpcTarget(Target):
    def __init__(
        self, url: str, model: str, version: str | None, fields: Mapping[str, str], verify: Verify
    ) -> None:
        address = server_url(url, ("grpc", "grpcs"))
        if address.path != "/":
            raise errors.InputError("a gRPC URL has no path. Expected grpc://localhost:8001.")
        super().__init__(address, model, fields, verify)
        self._version = version or ""
        if self.tls is not None:
            self.tls.set_alpn_protocols(["h2"])

    def ask(self, subject: Subject, wait_seconds: float) -> Any:
        path = INFERENCE.path(_METHODS[subject])
        question, reply = classes_of(path)
        names = {} if subject == "server" else {"name": self.model, "version": self._version}
        message = prefixed(question(**names).SerializeToString())
        request = GrpcRequest(self._headers(path), lambda *_: message, bytearray())
        if (failure := self._try(request, wait_seconds)) is not None:
            raise self._error(failure)
        answer = MessageToDict(
            parse(reply, bytes(request.reply or b"")[PREFIX.size :]),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )
        return answer["config"] if subject == "config" else answer

    def prepare(
        self, inputs: Mapping[str, Array], form: str, length: int, wait_seconds: float
    ) -> Prepared:
        if form == "json":
            raise errors.InputError("gRPC has no JSON. Leave out --format, or use an HTTP URL.")
        block = self._headers(_STREAM_INFER if self.reads_streams else _INFER)
        encode = partial(self._encode, inputs)

        def send(message: bytes) -> Failure | None:
            return self._try(GrpcRequest(block, lambda *_: message), wait_seconds)

        def end_sequences() -> None:
            for step in script.last_steps():
                if (failure := send(encode(step))) and failure.kind not in _REFUSALS:
                    raise self._error(failure)

        script = Script(encode, varint, length)
        failure = send(trial := encode(script.trial))
        refusal = self._error(failure) if failure and failure.kind in _REFUSALS else None
        open_socket = partial(
            GrpcSocket, GrpcRequest(block, script.message, is_stream=self.reads_streams)
        )
        return Prepared(open_socket, "binary", len(trial) - PREFIX.size, refusal, end_sequences)

    def _encode(self, inputs: Mapping[str, Array], step: Step | None) -> bytes:
        message = classes_of(_INFER)[0](model_name=self.model, model_version=self._version)
        for key, value in step.parameters.items() if step else ():
            kind = "bool_param" if isinstance(value, bool) else "int64_param"
            setattr(message.parameters[key], kind, value)
        for name, array in inputs.items():
            message.inputs.add(name=name, datatype=DATATYPES[array.dtype], shape=array.shape)
            message.raw_input_contents.append(bytes(tensor_bytes(name, array)))
        return prefixed(message.SerializeToString())

    def _headers(self, path: bytes) -> bytes:
        own = {name.encode(): value.encode() for name, value in self.headers.items()}
        fields = {
            b":method": b"POST",
            b":scheme": b"https" if self.tls else b"http",
            b":path": path,
            b":authority": own.pop(b"host", self.address.netloc),
            b"content-type": CONTENT_TYPE,
            b"te": b"trailers",
        }
        if (
            path == _STREAM_INFER
        ):  # An error is then the call's status, and no message needs parsing.
            fields[b"triton_grpc_error"] = b"true"
        block = headers.encode((fields | own).items())
        if len(block) >= frames.DEFAULT_FRAME_BYTES:
            raise errors.InputError(f"the headers are over {frames.DEFAULT_FRAME_BYTES} bytes.")
        return block

    def _try(self, request: GrpcRequest, wait_seconds: float) -> Failure | None:
        host = self.address.raw_host.decode()
        endpoint = Endpoint(host, self.port, self.tls, partial(GrpcSocket, request))
        return asyncio.run(_send_once(endpoint, wait_seconds))

    def _error(self, failure: Failure) -> errors.Error:
        detail = str(failure.detail)
        if failure.kind in _REFUSALS:
            return _REFUSALS[failure.kind](detail or failure.kind)
        advice = "" if failure.kind.startswith("gRPC") else " Check the URL, and that it is up."
        return errors.UnavailableError(f"cannot use {self.url}: {detail.rstrip('.')}.{advice}")


async def _send_once(endpoint: Endpoint, wait_seconds: float) -> Failure | None:
    outcomes: asyncio.Queue[Failure | None] = asyncio.Queue()
    connection = Connection(endpoint, lambda _, failure: outcomes.put_nowait(failure))
    connection.send(0.0)
    try:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(outcomes.get(), wait_seconds)
        return Failure("timeout", f"no reply within {wait_seconds:g} s")
    finally:
        connection.drop()
