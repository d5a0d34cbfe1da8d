"""The bodies of the Open Inference Protocol, with its binary tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from jitserve.api.codecs.frames import Frames
from jitserve.api.codecs.json_reading import MAX_DEPTH, parse_object
from jitserve.api.codecs.json_tensors import Shape, to_array
from jitserve.api.codecs.json_writing import dumps, flat_json, tensor_json
from jitserve.api.codecs.messages import (
    Buffer,
    Decoded,
    Envelope,
    Reply,
    choose_outputs,
    read_tensors,
)
from jitserve.api.codecs.python_calls import PythonCall, needed_parameters
from jitserve.datatypes import DATATYPES, DTYPES, from_bytes, to_bytes
from jitserve.functions.errors import FunctionError
from jitserve.python_values import from_tensor, to_tensor
from jitserve.signature import Parameter, Signature, quote
from jitserve_engines.conversion import SHAPES_ADVICE, check_shape
from jitserve_engines.errors import InputError, TooLargeError
from jitserve_engines.feeding import checked_seed
from jitserve_engines.signature import DYNAMIC, Array, DType, TensorSpec

MAX_ELEMENTS = 1 << 28
JSON_LENGTH_HEADER = b"inference-header-content-length"

_NOT_OFFERED = ("classification", "shared_memory_region")
_NOTHING: dict[str, Any] = {}

_frames: Frames[tuple[Sequence[tuple[str, int]], float | None, None, Sequence[bool]]] = Frames()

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

    def encode(self, model: str, version: str, arrays: Sequence[Array]) -> Reply:
        outputs: list[bytes] = []
        blobs: list[Buffer] = []
        for number, (name, position) in enumerate(self.outputs):
            array = arrays[position]
            start = _start_of_output(name, array.dtype, array.shape)
            if self.binary[number]:
                blobs.append(to_bytes(array))
                outputs.append(b'%b"parameters":{"binary_data_size":%d}}' % (start, len(blobs[-1])))
            else:
                outputs.append(b'%b"data":%b}' % (start, flat_json(array)))
        text = b"%b%b]}" % (_start_of_reply(model, version), b",".join(outputs))
        if self.id is not None:
            text = b'{"id":%b,%b' % (dumps(self.id), text[1:])
        if not blobs:
            return Reply(200, text)
        headers = (
            (b"content-type", b"application/octet-stream"),
            (JSON_LENGTH_HEADER, b"%d" % len(text)),
        )
        return Reply(200, b"".join([text, *blobs]), headers)


# Replies mostly repeat all but their data, so that text is written once.
@lru_cache(maxsize=1024)
def _start_of_reply(model: str, version: str) -> bytes:
    return dumps({"model_name": model, "model_version": version})[:-1] + b',"outputs":['


@lru_cache(maxsize=1024)
def _start_of_output(name: str, dtype: DType, shape: Shape) -> bytes:
    return dumps({"name": name, "datatype": DATATYPES[dtype], "shape": shape})[:-1] + b","


@dataclass(slots=True, kw_only=True)
class PythonInference(PythonCall):
    """Its values are tensors until `arguments` reads them."""

    inference: Inference

    def arguments(self) -> dict[str, Any]:
        tensors, self.values = self.values, {}
        given = (each for each in self.signature.parameters or () if each.name in tensors)
        return {each.name: from_tensor(each, tensors[each.name]) for each in given}

    def take_result(self, model: str, version: str, result: Any) -> None:
        assert self.signature.result is not None
        try:
            tensor = to_tensor(self.signature.result, result, tensor_json)
        except InputError as error:
            raise FunctionError(f"V2 has no tensor for the result: {error}") from None
        if tensor.dtype.kind == "O" and not self.inference.binary[0]:
            tensor = _as_text(tensor)
        self.reply = self.inference.encode(model, version, [tensor])


def decode_inference(envelope: Envelope) -> Decoded:
    signature = envelope.signatures[envelope.function]
    text, length = envelope.body, envelope.json_length
    if length is None:
        if type(text) is bytes and (known := _frames.recall(signature, text)) is not None:
            return Inference(signature.name, known[0], *known[1])
        body, tail = parse_object(text), None
    elif length == 0:
        return _decode_raw(signature, envelope)
    elif length > len(envelope.body):
        raise InputError(
            f"Inference-Header-Content-Length is {length}, "
            f"but the whole body has {len(envelope.body)} bytes."
        )
    else:
        whole = memoryview(envelope.body)
        body, tail = parse_object(whole[:length]), whole[length:]
    parameters = _parameters(body, "the request")
    given = _by_name(_tensors(body, "inputs"), tail)
    inputs = read_tensors(signature, given, _saved_input) if signature.parameters is None else ()
    all_binary = bool(parameters) and _flag(parameters, "binary_data_output", False)
    asked = _tensors(body, "outputs")
    outputs = choose_outputs(signature, [output["name"] for output in asked])
    binary = [
        _flag(_parameters(output, f"output '{output['name']}'"), "binary_data", all_binary)
        for output in asked
    ]
    timeout = _timeout(parameters) if parameters else None
    binary = binary or [all_binary] * len(outputs)
    inference = Inference(signature.name, inputs, outputs, timeout, _request_id(body), binary)
    if parameters:
        inference.seed = checked_seed(parameters.get("seed"))
    if signature.parameters is None:
        may_repeat = inference.id is None and inference.seed is None
        if tail is None and may_repeat and type(text) is bytes:
            _frames.remember(signature, text, list(given), inputs, (outputs, timeout, None, binary))
        return inference
    signature.bind((), given)
    present = (each for each in signature.parameters if each.name in given)
    tensors = {each.name: _python_input(each, *given[each.name]) for each in present}
    return _for_python(inference, signature, tensors, envelope)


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


def _saved_input(spec: TensorSpec, parts: tuple[dict[str, Any], memoryview | None]) -> Array:
    return _input(spec, *parts)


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


def _python_input(parameter: Parameter, tensor: dict[str, Any], data: memoryview | None) -> Array:
    """Unless the hint names a dtype, any datatype may do: the values are checked later."""
    datatype, dtype = tensor.get("datatype"), parameter.spec.dtype
    is_open = parameter.dtype is None or parameter.kind in ("number", "json")
    if is_open and type(datatype) is str:
        dtype = DTYPES.get(datatype, dtype)
    return _input(TensorSpec(parameter.name, dtype, None), tensor, data)


def _for_python(
    inference: Inference, signature: Signature, tensors: dict[str, Array], envelope: Envelope
) -> Decoded:
    size = len(envelope.body)
    return PythonInference(
        signature.name,
        (),
        (),
        inference.timeout,
        signature,
        tensors,
        size,
        inference=inference,
        seed=inference.seed,
    )


def _as_text(tensor: Array) -> Array:
    try:
        items = [item.decode() if isinstance(item, bytes) else item for item in tensor.flat]
    except UnicodeError:
        raise InputError(
            "the result is bytes that are not UTF-8, so JSON cannot carry it. "
            "Ask for it with 'binary_data', or use the V1 route."
        ) from None
    return np.fromiter(items, object, len(items)).reshape(tensor.shape)


def _shape(spec: TensorSpec, sizes: Any) -> Shape:
    is_list = type(sizes) is list and len(sizes) <= MAX_DEPTH
    if is_list and float in map(type, sizes):
        sizes = [int(n) if type(n) is float and n.is_integer() else n for n in sizes]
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


def _reshaped(spec: TensorSpec, flat: Array, shape: Shape, advice: str = "") -> Array:
    if flat.size != math.prod(shape):
        raise InputError(
            f"input '{spec.name}' has bytes for {flat.size} {DATATYPES[spec.dtype]} elements, "
            f"but its shape {list(shape)} needs {math.prod(shape)}.{advice}"
        )
    return flat.reshape(shape)


def _decode_raw(signature: Signature, envelope: Envelope) -> Decoded:
    """The whole body is the only input, and its size gives the one size that varies."""
    data = memoryview(envelope.body)
    specs = [each.spec for each in needed_parameters(signature)] or signature.required
    specs = specs or signature.inputs
    spec = specs[0] if len(specs) == 1 else None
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
    tensor = _reshaped(spec, flat, shape, "" if signature.parameters else f" {SHAPES_ADVICE}")
    inference = Inference(signature.name, [tensor], outputs, None, None, [True] * len(outputs))
    if signature.parameters is None:
        return inference
    return _for_python(inference, signature, signature.bind((), {spec.name: tensor}), envelope)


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
