"""A function's state: its first value, its next one, and its form in shared memory."""

import struct
from collections.abc import Callable, Sequence

import numpy as np
import orjson

from jitserve.wire.datatypes import Buffer, from_bytes, to_bytes
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import Array, describe_array

_LENGTH = struct.Struct("<I")

Read = Callable[[int, int], bytes]
"""Takes a position and a number of bytes."""


def first_state(signature: Signature) -> dict[str, Array]:
    return {
        each.input: np.full(each.shape, each.value, signature.by_name[each.input].dtype)
        for each in signature.state
    }


def split_outputs(
    signature: Signature, outputs: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """Those for the caller, and the next state."""
    by_name = {each.name: array for each, array in zip(signature.results, outputs, strict=True)}
    answers = [by_name[each.name] for each in signature.of_steps.results]
    return answers, [by_name[each.output] for each in signature.state]


def pack(signature: Signature, state: Sequence[Array]) -> list[Buffer]:
    """Raises `InputError` for a state that the next step could not take."""
    for each, array in zip(signature.state, state, strict=True):
        if not (spec := signature.by_name[each.input].spec).accepts_shape(array.shape):
            raise InputError(
                f"this step makes '{each.output}' {describe_array(array)}, which the next could "
                f"not take as {spec}. The sequence's state is as it was."
            )
    blobs = list(map(to_bytes, state))
    head = orjson.dumps([(each.shape, len(blob)) for each, blob in zip(state, blobs, strict=True)])
    return [_LENGTH.pack(len(head)) + head, *blobs]


def unpack(signature: Signature, read: Read) -> dict[str, Array]:
    (length,) = _LENGTH.unpack(read(0, _LENGTH.size))
    state, position = {}, _LENGTH.size + length
    layout = orjson.loads(read(_LENGTH.size, length))
    for each, (shape, nbytes) in zip(signature.state, layout, strict=True):
        data, dtype = memoryview(read(position, nbytes)), signature.by_name[each.input].spec.dtype
        state[each.input] = from_bytes(each.input, data, dtype).reshape(shape)
        position += nbytes
    return state
