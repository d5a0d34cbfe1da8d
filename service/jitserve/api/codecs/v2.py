"""The bodies of the Open Inference Protocol, with its binary tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jitserve.api.codecs.json_reading import MAX_DEPTH, parse_object
from jitserve.api.codecs.json_tensors import Shape, to_array
from jitserve.api.codecs.json_writing import dumps, tensor_json
from jitserve.api.codecs.messages import (
    Buffer,
    Decoded,
    Envelope,
    Reply,
    choose_outputs,
    in_input_order,
)
from jitserve.datatypes import DATATYPES, from_bytes, to_bytes
from jitserve.signature import Signature, quote
from jitserve_engines.conversion import check_shape
from jitserve_engines.errors import InputError, TooLargeError
from jitserve_engines.signature import DYNAMIC, Array, TensorSpec

MAX_ELEMENTS = 1 << 28
JSON_LENGTH_HEADER = b"inference-header-content-length"

_NOT_OFFERED = ("classification", "shared_memory_region")
_NOTHING: dict[str, Any] = {}


@dataclass(slots=True)
class Inference(Decoded):
    id: str | None
    binary: Sequence[bool]
    """For each chosen output, whether it goes as bytes."""

    def encode(self, model: str, version: str, arrays: Sequence[Array]) -> Reply:
        outputs: list[dict[str, Any]] = []
        blobs: list[Buffer] = []
        for (name, position), binary in zip(self.outputs, self.binary, strict=True):
            array = arrays[position]
            output = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
            if binary:
                blobs.append(to_bytes(array))
                outputs.append({**output, "parameters": {"binary_data_size": len(blobs[-1])}})
            else:
                outputs.append({**output, "data": tensor_json(array.ravel())})
        reply = {"model_name": model, "model_version": version, "outputs": outputs}
        text = dumps(reply if self.id is None else {"id": self.id, **reply})
        if not blobs:
            return Reply(200, text)
        headers = (
            (b"content-type", b"application/octet-stream"),
            (JSON_LENGTH_HEADER, b"%d" % len(text)),
        )
        return Reply(200, b"".join([text, *blobs]), headers)


def decode_inference(envelope: Envelope) -> Decoded:
    signature = envelope.signatures[envelope.function]
    length = envelope.json_length
    if length is None:
        body, tail = parse_object(envelope.body), None
    elif length == 0:
        return _decode_raw(signature, memoryview(envelope.body))
    elif length > len(envelope.body):
        raise InputError(
            f"Inference-Header-Content-Length is {length}, "
            f"but the whole body has {len(envelope.body)} bytes."
        )
    else:
        whole = memoryview(envelope.body)
        body, tail = parse_object(whole[:length]), whole[length:]
    parameters = _parameters(body, "the request")
    inputs = _inputs(signature, _tensors(body, "inputs"), tail)
    all_binary = bool(parameters) and _flag(parameters, "binary_data_output", False)
    asked = _tensors(body, "outputs")
    outputs = choose_outputs(signature, [output["name"] for output in asked])
    binary = [
        _flag(_parameters(output, f"output '{output['name']}'"), "binary_data", all_binary)
        for output in asked
    ]
    timeout = _timeout(parameters) if parameters else None
    binary = binary or [all_binary] * len(outputs)
    return Inference(signature.name, inputs, outputs, timeout, _request_id(body), binary)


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


def _inputs(
    signature: Signature, tensors: list[dict[str, Any]], tail: memoryview | None
) -> list[Array]:
    given: dict[str, tuple[dict[str, Any], memoryview | None]] = {}
    for tensor in tensors:
        name, data = tensor["name"], None
        if name in given:
            raise InputError(f"input {quote(name)} is given twice. Give each input once.")
        if "parameters" in tensor and (size := _binary_size(tensor, tail)) is not None:
            data, tail = (tail[:size], tail[size:]) if tail else (memoryview(b""), tail)
        given[name] = tensor, data
    if tail:
        raise InputError(f"{len(tail)} bytes follow that no input's 'binary_data_size' covers.")
    ordered = in_input_order(signature, given)
    return [_input(spec, *parts) for spec, parts in zip(signature.inputs, ordered, strict=True)]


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


def _input(spec: TensorSpec, tensor: dict[str, Any], data: memoryview | None) -> Array:
    datatype = tensor.get("datatype")
    if type(datatype) is not str or datatype != DATATYPES[spec.dtype]:
        raise InputError(
            f"input '{spec.name}' has datatype {quote(datatype)}, "
            f"expected '{DATATYPES[spec.dtype]}' ({spec})."
        )
    shape = _shape(spec, tensor.get("shape"))
    if data is not None:
        return _reshaped(spec, from_bytes(spec.name, data, spec.dtype), shape)
    if "data" not in tensor:
        raise InputError(f"input '{spec.name}' has neither 'data' nor 'binary_data_size'.")
    return to_array(spec, tensor["data"], shape)


def _shape(spec: TensorSpec, sizes: Any) -> Shape:
    is_list = type(sizes) is list and len(sizes) <= MAX_DEPTH
    if not is_list or (sizes and (set(map(type, sizes)) != {int} or min(sizes) < 0)):
        raise InputError(
            f"input '{spec.name}' has shape {quote(sizes)}, expected a list of sizes for {spec}."
        )
    shape = tuple(sizes)
    check_shape(spec, shape)
    # The data bounds any other shape. An empty tensor can claim sizes that outputs then take.
    if 0 in shape and math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise TooLargeError(
            f"input '{spec.name}' has shape {quote(sizes)}, beyond {MAX_ELEMENTS} elements."
        )
    return shape


def _reshaped(spec: TensorSpec, flat: Array, shape: Shape) -> Array:
    if flat.size != math.prod(shape):
        raise InputError(
            f"input '{spec.name}' has bytes for {flat.size} {DATATYPES[spec.dtype]} elements, "
            f"but its shape {list(shape)} needs {math.prod(shape)}."
        )
    return flat.reshape(shape)


def _decode_raw(signature: Signature, data: memoryview) -> Decoded:
    """The whole body is the only input, and its size gives the one size that varies."""
    spec = signature.inputs[0] if len(signature.inputs) == 1 else None
    sizes = [DYNAMIC] if spec is None or spec.shape is None else list(spec.shape)
    if sizes.count(DYNAMIC) > 1 and sizes[0] == DYNAMIC:
        sizes[0] = 1
    if spec is None or sizes.count(DYNAMIC) > 1:
        raise InputError(
            "a raw body needs one input with at most one varying size besides its rows. "
            f"{signature.describe_inputs()}"
        )
    whole = memoryview(len(data).to_bytes(4, "little") + data) if spec.dtype.kind == "O" else data
    flat = from_bytes(spec.name, whole, spec.dtype)
    fixed = math.prod(size for size in sizes if size != DYNAMIC) or 1
    shape = tuple(max(1, flat.size // fixed) if size == DYNAMIC else size for size in sizes)
    outputs = choose_outputs(signature, None)
    inputs = [_reshaped(spec, flat, shape)]
    return Inference(signature.name, inputs, outputs, None, None, [True] * len(outputs))


def _parameters(owner: dict[str, Any], name: str) -> dict[str, Any]:
    parameters = owner.get("parameters")
    if parameters is None:
        return _NOTHING
    if type(parameters) is not dict:
        raise InputError(f"'parameters' of {name} is {quote(parameters)}, expected an object.")
    for key in _NOT_OFFERED:
        if key in parameters and (type(parameters[key]) is not int or parameters[key]):
            raise InputError(f"{name} asks for '{key}', which this server does not offer.")
    return parameters


def _flag(parameters: dict[str, Any], key: str, default: bool) -> bool:
    value = parameters.get(key, default)
    if type(value) is not bool:
        raise InputError(f"'{key}' is {quote(value)}, expected true or false.")
    return value


def _timeout(parameters: dict[str, Any]) -> float | None:
    value = parameters.get("timeout", 0)
    if type(value) not in (int, float) or not 0 <= value < 2**64:
        raise InputError(f"'timeout' is {quote(value)}, expected a number of microseconds.")
    return value / 1e6 or None


def _request_id(body: dict[str, Any]) -> str | None:
    value = body.get("id")
    if value is not None and type(value) is not str:
        raise InputError(f"'id' is {quote(value)}, expected a string.")
    return None if value is None else value.encode(errors="replace").decode()
