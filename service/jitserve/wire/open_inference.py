"""The Open Inference Protocol's rules for tensors and parameters, over HTTP and gRPC alike."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jitserve.wire.datatypes import DATATYPES, DTYPES
from jitserve.wire.json_reading import MAX_DEPTH
from jitserve.wire.quoting import quote
from jitserve.wire.signature import Parameter
from jitserve.wire.values import to_tensor
from jitserve_engines.errors import Error, InputError, TooLargeError
from jitserve_engines.tensors.conversion import check_shape
from jitserve_engines.tensors.signature import Array, TensorSpec

MAX_ELEMENTS = 1 << 28

_NOT_OFFERED = ("classification", "shared_memory_region")


def input_spec(parameter: Parameter, datatype: Any) -> TensorSpec:
    """The tensor that an input with this datatype must be. Raises `InputError`."""
    spec = parameter.spec
    if parameter.kind != "tensor":
        # Unless its hint names a dtype, any datatype may do: the values are checked later.
        is_open = parameter.dtype is None or parameter.kind in ("number", "json")
        dtype = (
            DTYPES.get(datatype, spec.dtype) if is_open and type(datatype) is str else spec.dtype
        )
        spec = TensorSpec(spec.name, dtype, None)
    if type(datatype) is not str or datatype != DATATYPES[spec.dtype]:
        raise InputError(
            f"input '{spec.name}' has datatype {quote(datatype)}, "
            f"expected '{DATATYPES[spec.dtype]}' ({spec})."
        )
    return spec


def checked_shape(spec: TensorSpec, sizes: Any) -> tuple[int, ...]:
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


def reshaped(spec: TensorSpec, flat: Array, shape: tuple[int, ...], advice: str = "") -> Array:
    if flat.size != math.prod(shape):
        raise InputError(
            f"input '{spec.name}' has bytes for {flat.size} {DATATYPES[spec.dtype]} elements, "
            f"but its shape {list(shape)} needs {math.prod(shape)}.{advice}"
        )
    return flat.reshape(shape)


def output_tensor(result: Parameter, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    try:
        return to_tensor(result, value)
    except InputError as error:  # The caller did not make it.
        raise Error(f"V2 has no tensor for the result: {error}") from None


def check_offered(parameters: Mapping[str, Any], owner: str) -> None:
    """Refuse the extensions that would change the answer if they were ignored."""
    for key in _NOT_OFFERED:
        if key in parameters and (type(parameters[key]) is not int or parameters[key]):
            raise InputError(f"{owner} asks for '{key}', which this server does not offer.")


def timeout_of(parameters: Mapping[str, Any]) -> float | None:
    """In seconds."""
    value = parameters.get("timeout", 0)
    if type(value) not in (int, float) or not 0 <= value < 2**64:
        raise InputError(f"'timeout' is {quote(value)}, expected a number of microseconds.")
    return value / 1e6 or None


def priority_of(parameters: Mapping[str, Any]) -> int:
    value = parameters.get("priority", 0)
    if type(value) not in (int, float) or not 0 <= value < 2**64 or value % 1:
        raise InputError(
            f"'priority' is {quote(value)}, expected a whole number: "
            "1 goes first, and 0 is the default."
        )
    return int(value)
