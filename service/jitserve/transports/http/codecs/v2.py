"""The bodies of the Open Inference Protocol, with its binary tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import orjson

from jitserve.transports.http.codecs.file_inputs import with_query
from jitserve.transports.http.codecs.messages import Decoded, Envelope, Reply, decode_step, one_seed
from jitserve.transports.http.codecs.stray_files import explaining_files
from jitserve.wire.datatypes import (
    DATATYPES,
    JSON_LENGTH_HEADER,
    Buffer,
    as_text,
    from_bytes,
    to_bytes,
)
from jitserve.wire.json_reading import parse_object
from jitserve.wire.json_tensors import Shape, to_array
from jitserve.wire.json_writing import LONG, LongArrays, dumps, flat_json
from jitserve.wire.open_inference import (
    check_offered,
    checked_shape,
    input_spec,
    output_tensor,
    priority_of,
    reshaped,
    timeout_of,
)
from jitserve.wire.quoting import quote
from jitserve.wire.signature import Parameter, Signature
from jitserve.wire.steps import step_of
from jitserve.wire.values import from_tensor
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import SHAPES_ADVICE
from jitserve_engines.tensors.signature import DYNAMIC, DType

_NOTHING: dict[str, Any] = {}
_SHORT = 256  # Numbers in one output.
_NOT_TEXT = (
    "the result is bytes that are not UTF-8, so JSON cannot carry it. "
    "Ask for it with 'binary_data', or use the V1 route."
)

_Given = dict[str, tuple[dict[str, Any], memoryview | None]]
"""Each input's JSON, and its bytes if it has any."""


@dataclass(slots=True)
class Inference(Decoded):
    id: str | None
    binary: Sequence[bool]
    """For each chosen output, whether it goes as bytes."""

    @property
    def is_all_binary(self) -> bool:
        return all(self.binary)

    def encode(self, model: str, version: str, results: Sequence[Any]) -> Reply:
        outputs: list[bytes] = []
        blobs: list[Buffer] = []
        long = None
        for number, (output, position) in enumerate(self.outputs):
            array = output_tensor(output, results[position])
            start = _start_of_output(output.name, array.dtype, array.shape)
            if self.binary[number]:
                blobs.append(to_bytes(array))
                outputs.append(b'%b"parameters":{"binary_data_size":%d}}' % (start, len(blobs[-1])))
                continue
            flat = (as_text(array, _NOT_TEXT) if array.dtype.hasobject else array).ravel()
            gap = (long := long or LongArrays()).gap_for(flat) if len(flat) >= LONG else None
            outputs.append(b'%b"data":%b}' % (start, gap or flat_json(flat)))
        text = _reply_text(self.id, model, version, outputs)
        whole = text if long is None else long.fill(text)
        if not blobs:
            return Reply(200, whole)
        headers = (
            (b"content-type", b"application/octet-stream"),
            (JSON_LENGTH_HEADER, b"%d" % len(whole)),
        )
        return Reply(200, b"".join([whole, *blobs]), headers)

    def encode_if_short(
        self, request_id: str | None, model: str, version: str, results: Sequence[Any]
    ) -> bytes | None:
        """The text of `encode`, for a call with that id, if it is all short lists of numbers."""
        if any(self.binary):
            return None
        outputs = []
        for output, position in self.outputs:
            array = results[position]
            if type(array) is not np.ndarray or array.size > _SHORT or array.dtype.hasobject:
                return None
            start = _start_of_output(output.name, array.dtype, array.shape)
            outputs.append(b'%b"data":%b}' % (start, flat_json(array.ravel())))
        return _reply_text(request_id, model, version, outputs)


def _reply_text(request_id: str | None, model: str, version: str, outputs: list[bytes]) -> bytes:
    opening = b"{" if request_id is None else b'{"id":%b,' % orjson.dumps(request_id)
    return b"%b%b%b]}" % (opening, _start_of_reply(model, version), b",".join(outputs))


# Replies mostly repeat all but their data, so that text is written once.
@lru_cache(maxsize=1024)
def _start_of_reply(model: str, version: str) -> bytes:
    return dumps({"model_name": model, "model_version": version})[1:-1] + b',"outputs":['


@lru_cache(maxsize=1024)
def _start_of_output(name: str, dtype: DType, shape: Shape) -> bytes:
    return dumps({"name": name, "datatype": DATATYPES[dtype], "shape": shape})[:-1] + b","


def stated_timeout(envelope: Envelope) -> float | None:
    """For a call that cannot be decoded yet."""
    if not envelope.json_bytes:
        return None
    body = parse_object(memoryview(envelope.body)[: envelope.json_bytes])
    return timeout_of(_parameters(body, "the request"))


@explaining_files
def decode_inference(envelope: Envelope) -> Decoded:
    signature = envelope.signatures[envelope.function]
    body, length = envelope.body, envelope.json_length
    if length == 0:
        return _decode_raw(signature, envelope)
    if length is not None:
        if length > len(body):
            raise InputError(
                f"Inference-Header-Content-Length is {length}, "
                f"but the whole body has {len(body)} bytes."
            )
        whole = memoryview(body)
        document = envelope.document or parse_object(whole[:length])
        return _decode(signature, envelope, document, whole[length:])
    return _decode(signature, envelope, envelope.document or parse_object(body), None)


def _decode(
    signature: Signature, envelope: Envelope, body: dict[str, Any], tail: memoryview | None
) -> Decoded:
    parameters = _parameters(body, "the request")
    if parameters and (step := step_of(parameters)):
        return decode_step(signature, step, partial(_inference, envelope, body, tail, parameters))
    return _inference(envelope, body, tail, parameters, signature)


def _inference(
    envelope: Envelope,
    body: dict[str, Any],
    tail: memoryview | None,
    parameters: dict[str, Any],
    signature: Signature,
) -> Inference:
    given = _by_name(_tensors(body, "inputs"), tail)
    signature.check_names(given)
    inputs = {name: _input(signature.by_name[name], *parts) for name, parts in given.items()}
    all_binary = bool(parameters) and _flag(parameters, "binary_data_output", False)
    asked = _tensors(body, "outputs")
    outputs = signature.choose_outputs([output["name"] for output in asked] if asked else None)
    binary = [all_binary] * len(outputs)
    for number, output in enumerate(asked):
        own = _parameters(output, f"output '{output['name']}'")
        binary[number] = _flag(own, "binary_data", all_binary)
    call = Inference(signature.name, inputs, outputs, None, None, _request_id(body), binary)
    if parameters or envelope.query:
        call.timeout, call.priority = timeout_of(parameters), priority_of(parameters)
        call.seed = one_seed(envelope.query, parameters.get("seed"))
    return call


def _tensors(body: dict[str, Any], key: str) -> list[dict[str, Any]]:
    tensors = body.get(key)
    if tensors is None:
        return []
    if type(tensors) is list:
        for tensor in tensors:
            if type(tensor) is not dict or type(tensor.get("name")) is not str:
                break
        else:
            return tensors
    raise InputError(f"'{key}' is {quote(tensors)}, expected a list of objects with a 'name'.")


def _by_name(tensors: list[dict[str, Any]], tail: memoryview | None) -> _Given:
    given: _Given = {}
    for tensor in tensors:
        name, data = tensor["name"], None
        if name in given:
            raise InputError(f"input {quote(name)} is given twice. Give each input once.")
        if "parameters" in tensor and (size := _binary_size(tensor, tail)) is not None:
            data, tail = (tail[:size], tail[size:]) if tail else (memoryview(b""), tail)
        given[name] = tensor, data
    if tail:
        raise InputError(f"{len(tail)} bytes follow that no input's 'binary_data_size' covers.")
    return given


def _binary_size(tensor: dict[str, Any], tail: memoryview | None) -> int | None:
    name = f"input {quote(tensor['name'])}"
    size = _parameters(tensor, name).get("binary_data_size")
    if size is None:
        return None
    left = len(tail or b"")
    if type(size) is not int or not 0 <= size <= left:
        hint = " Set the Inference-Header-Content-Length header." if tail is None else ""
        raise InputError(
            f"{name} has 'binary_data_size' {quote(size)}, but {left} bytes are left.{hint}"
        )
    if tensor.get("data") is not None:
        raise InputError(f"{name} has both 'data' and 'binary_data_size'. Give one of them.")
    return size


def _input(parameter: Parameter, tensor: dict[str, Any], data: memoryview | None) -> Any:
    spec = input_spec(parameter, tensor.get("datatype"))
    shape = checked_shape(spec, tensor.get("shape"))
    if data is not None:
        array = reshaped(spec, from_bytes(spec.name, data, spec.dtype), shape)
    elif "data" in tensor:
        array = to_array(spec, tensor["data"], shape)
    else:
        raise InputError(f"input '{spec.name}' has neither 'data' nor 'binary_data_size'.")
    return from_tensor(parameter, array)


def _decode_raw(signature: Signature, envelope: Envelope) -> Decoded:
    """The whole body is one input, and its size gives the one size that varies."""
    query = envelope.query or {}
    left = [each for each in signature.unnamed if each.name not in query]
    spec = left[0].spec if len(left) == 1 else None
    sizes = [DYNAMIC] if spec is None or spec.shape is None else list(spec.shape)
    if sizes.count(DYNAMIC) > 1 and sizes[0] == DYNAMIC:
        sizes[0] = 1
    if spec is None or sizes.count(DYNAMIC) > 1:
        raise InputError(
            "a raw body needs one input with at most one varying size besides its rows. "
            f"Any others go in the query string. {signature.describe_inputs()}"
        )
    data = memoryview(envelope.body)
    whole = memoryview(len(data).to_bytes(4, "little") + data) if spec.dtype.kind == "O" else data
    flat = from_bytes(spec.name, whole, spec.dtype)
    fixed = math.prod(size for size in sizes if size != DYNAMIC) or 1
    shape = tuple(max(1, flat.size // fixed) if size == DYNAMIC else size for size in sizes)
    tensor = reshaped(spec, flat, shape, f" {SHAPES_ADVICE}" if left[0].kind == "tensor" else "")
    inputs, seed = with_query(signature, {spec.name: from_tensor(left[0], tensor)}, query)
    outputs = signature.choose_outputs(None)
    return Inference(signature.name, inputs, outputs, None, seed, None, [True] * len(outputs))


def _parameters(owner: dict[str, Any], name: str) -> dict[str, Any]:
    parameters = owner.get("parameters")
    if parameters is None:
        return _NOTHING
    if type(parameters) is not dict:
        raise InputError(f"'parameters' of {name} is {quote(parameters)}, expected an object.")
    check_offered(parameters, name)
    return parameters


def _flag(parameters: dict[str, Any], key: str, default: bool) -> bool:
    value = parameters.get(key, default)
    if type(value) is not bool:
        raise InputError(f"'{key}' is {quote(value)}, expected true or false.")
    return value


def _request_id(body: dict[str, Any]) -> str | None:
    value = body.get("id")
    if value is not None and type(value) is not str:
        raise InputError(f"'id' is {quote(value)}, expected a string.")
    return None if value is None else value.encode(errors="replace").decode()
