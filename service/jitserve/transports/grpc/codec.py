"""The messages of `ModelInfer`, to a function's inputs and from its results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np

from jitserve.wire.datatypes import DATATYPES, Buffer, from_bytes, to_bytes
from jitserve.wire.grpc import fields
from jitserve.wire.grpc.calls import LARGEST_MESSAGE, PREFIX
from jitserve.wire.grpc.messages import INFERENCE, classes_of, parse
from jitserve.wire.json_reading import MAX_DEPTH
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
from jitserve.wire.steps import Step, step_of
from jitserve.wire.values import from_tensor
from jitserve_engines.errors import InputError, TooLargeError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.feeding import checked_seed
from jitserve_engines.tensors.signature import Array, DType, TensorSpec

METHOD = "ModelInfer"
PATH = INFERENCE.path(METHOD)

_Request, _Response = classes_of(PATH)
_NAME, _VERSION, _ID, _RAW_OUTPUT, _RAW_INPUT = map(fields.tag_of, (1, 2, 3, 6, 7))
_COPIED_BYTES = 16 << 10  # Up to here, letting protobuf copy the tensors is quicker.
_PARSED_BYTES = 1 << 20  # protobuf holds the interpreter, for up to 30 ms over so many.
_MOST_FIELDS = 1 << 14  # An empty one has 2 bytes, and takes 50 times as many once parsed.
_TYPED_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


@dataclass(slots=True)
class Parsed:
    message: Any
    raw: Sequence[Buffer]
    """Its `raw_input_contents`."""
    size: int
    unparsed: Buffer | None = None
    """All of it, if it is for `decode_whole`. `message` then has only the model and version."""


@dataclass(slots=True)
class Decoded:
    """A valid call."""

    function: str
    inputs: Mapping[str, Any]
    outputs: Sequence[tuple[Parameter, int]]
    """The chosen outputs, and their positions among the results."""
    timeout: float | None
    seed: int | None
    id: str
    priority: int = 0
    step: Step | None = None
    wants_empty_end: bool = False
    """Whether a reply without outputs is to follow the last value of a stream."""


def names_at_start(start: bytes) -> tuple[str, str] | None:
    """The model and version, if a message's first bytes show them. Encoders put them first."""
    names = {_NAME: "", _VERSION: ""}
    try:
        for tag, _, value, end in fields.walk(start):
            if tag not in names:
                return (names[_NAME], names[_VERSION]) if names[_NAME] else None
            names[tag] = start[value:end].decode()
    except ValueError:
        pass
    return None


def parse_request(data: Buffer, most_bytes: float = _PARSED_BYTES) -> Parsed:
    """The raw tensors of a large message stay where they are. The rest may have `most_bytes`."""
    if len(data) <= _COPIED_BYTES:
        message = parse(_Request, data)
        return Parsed(message, message.raw_input_contents, len(data))
    view, raw, rest = memoryview(data), [], []
    try:
        found = list(islice(fields.walk(view), _MOST_FIELDS + 1))
    except ValueError:
        raise InputError("the message is not a valid ModelInferRequest.") from None
    if len(found) > _MOST_FIELDS:
        raise TooLargeError(f"the message has more than {_MOST_FIELDS} tensors and parameters.")
    for tag, start, value, end in found:
        if tag == _RAW_INPUT and end <= len(view):
            raw.append(view[value:end])
        else:
            rest.append(view[start:end])
    if sum(map(len, rest)) > most_bytes:
        names = [view[start:end] for tag, start, _, end in found if tag in (_NAME, _VERSION)]
        return Parsed(parse(_Request, b"".join(names)), (), len(data), data)
    return Parsed(parse(_Request, b"".join(rest)), raw, len(data))


def decode_whole(signature: Signature, data: Buffer) -> Decoded:
    """It may hold the interpreter for seconds."""
    return decode(signature, parse_request(data, math.inf))


def stated_timeout(parsed: Parsed) -> float | None:
    return timeout_of(_parameters(parsed.message, "the request"))


def decode(signature: Signature, parsed: Parsed) -> Decoded:
    message = parsed.message
    if not message.parameters:
        return _decode_tensors(parsed, signature)
    parameters = _parameters(message, "the request")
    if (step := step_of(parameters)) is None:
        call = _decode_tensors(parsed, signature)
    else:
        unread = Decoded(signature.name, {}, (), None, None, message.id)
        call = step.decoded(signature, partial(_decode_tensors, parsed)) or unread
    call.timeout, call.priority = timeout_of(parameters), priority_of(parameters)
    call.seed, call.step = checked_seed(parameters.get("seed")), step
    call.wants_empty_end = bool(parameters.get("triton_enable_empty_final_response"))
    return call


def _decode_tensors(parsed: Parsed, signature: Signature) -> Decoded:
    message, raw = parsed.message, parsed.raw
    tensors = message.inputs[:]
    given = {tensor.name: tensor for tensor in tensors}
    if len(given) != len(tensors):
        name = next(each.name for each in tensors if given[each.name] is not each)
        raise InputError(f"input {quote(name)} is given twice. Give each input once.")
    signature.check_names(given)
    if raw and len(raw) != len(tensors):
        raise InputError(
            f"there are {len(tensors)} inputs and {len(raw)} 'raw_input_contents'. "
            "Give one for each input, or give every input its 'contents'."
        )
    inputs = {
        name: _input(signature.by_name[name], tensor, raw[number] if raw else None)
        for number, (name, tensor) in enumerate(given.items())
    }
    asked = message.outputs[:]
    outputs = signature.choose_outputs([output.name for output in asked])
    for output in asked:
        if output.parameters:
            _parameters(output, f"output '{output.name}'")
    return Decoded(signature.name, inputs, outputs, None, None, message.id)


def encode(call: Decoded, model: str, version: str, results: Sequence[Any]) -> list[Buffer]:
    """The reply behind its prefix, in pieces that may share memory with the results."""
    described = []
    pieces: list[Buffer] = [b"", b""]
    for output, position in call.outputs:
        array = output_tensor(output, results[position])
        data = to_bytes(array)
        described.append((output.name, array.dtype, array.shape))
        pieces += fields.start_of_field(_RAW_OUTPUT, len(data)), data
    start = _start_of_reply(model, version, tuple(described))
    if text := call.id.encode():
        start += fields.start_of_field(_ID, len(text)) + text
    pieces[1] = start
    if (size := sum(map(len, pieces))) > LARGEST_MESSAGE:
        raise TooLargeError(f"the reply has {size} bytes, more than gRPC can carry.")
    pieces[0] = PREFIX.pack(False, size)
    return pieces


@lru_cache(maxsize=1024)
def _start_of_reply(
    model: str, version: str, outputs: tuple[tuple[str, DType, tuple[int, ...]], ...]
) -> bytes:
    """Replies mostly repeat all but their data, so this is written once."""
    reply = _Response(model_name=model, model_version=version)
    for name, dtype, shape in outputs:
        reply.outputs.add(name=name, datatype=DATATYPES[dtype], shape=shape)
    return bytes(reply.SerializeToString())


def _input(parameter: Parameter, tensor: Any, raw: Buffer | None) -> Any:
    spec = input_spec(parameter, tensor.datatype)
    if tensor.parameters:
        _parameters(tensor, f"input '{spec.name}'")
    shape = checked_shape(spec, tensor.shape[: MAX_DEPTH + 1])
    if raw is None:
        flat = _typed(spec, tensor.contents)
    elif tensor.HasField("contents") and tensor.contents.ListFields():
        raise InputError(f"input '{spec.name}' has both 'contents' and raw contents. Give one.")
    else:
        flat = from_bytes(spec.name, memoryview(raw), spec.dtype)
    return from_tensor(parameter, reshaped(spec, flat, shape))


def _typed(spec: TensorSpec, contents: Any) -> Array:
    datatype = DATATYPES[spec.dtype]
    expected = _TYPED_FIELDS.get(datatype)
    for field, _ in contents.ListFields():
        if field.name != expected:
            raise InputError(
                f"input '{spec.name}' has '{field.name}', "
                f"expected '{expected or 'raw_input_contents'}' for {datatype}."
            )
    values = getattr(contents, expected) if expected else ()
    if spec.dtype.hasobject:
        return np.fromiter(values, object, len(values))
    if spec.dtype.kind in "iu" and spec.dtype.itemsize < 4 and values:  # They travel wider.
        return fit(TensorSpec(spec.name, spec.dtype, None), np.array(values, np.int64))
    return np.array(values, spec.dtype)


def _parameters(owner: Any, name: str) -> dict[str, Any]:
    if len(owner.parameters) > _MOST_FIELDS:
        raise TooLargeError(f"{name} has more than {_MOST_FIELDS} parameters.")
    parameters = {
        key: value for key, each in owner.parameters.items() for _, value in each.ListFields()
    }
    check_offered(parameters, name)
    return parameters
