"""The Open Inference Protocol's names for element types, and its binary form of tensors."""

import struct
from typing import TypeAlias

import ml_dtypes
import numpy as np

from jitserve_engines.errors import InputError
from jitserve_engines.runtime import ledger
from jitserve_engines.tensors.signature import Array, DType

Buffer: TypeAlias = bytes | bytearray | memoryview

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype("bool"),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
DATATYPES: dict[DType, str] = {dtype: name for name, dtype in DTYPES.items()}

JSON_LENGTH_HEADER = b"inference-header-content-length"
"""Over HTTP: how much of a body is JSON, before the bytes of its tensors."""

_STRINGS_A_CHECK, _STRING_BYTES = 1 << 16, 64
_LENGTH = struct.Struct("<I")


def to_bytes(array: Array) -> bytes | memoryview:
    """Little-endian and unpadded. Each string has its length before it."""
    if array.dtype.kind != "O":
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    items = [item.encode() if isinstance(item, str) else item for item in array.flat]
    return b"".join(_LENGTH.pack(len(item)) + item for item in items)


def from_bytes(name: str, data: memoryview, dtype: DType) -> Array:
    """The elements in `data`, flat. Strings stay bytes. May share memory with `data`."""
    if dtype.kind == "O":
        return _strings(name, data)
    if len(data) % dtype.itemsize:
        raise InputError(
            f"tensor '{name}' has {len(data)} bytes, "
            f"expected a multiple of {dtype.itemsize} for {DATATYPES[dtype]}."
        )
    array = np.frombuffer(data, dtype)
    if dtype.kind == "b":
        return array.view(np.uint8).astype(bool)  # Kernels assume that true is exactly 1.
    return array if array.flags.aligned else array.copy()


def as_text(array: Array, refusal: str) -> Array:
    """A BYTES tensor's elements for JSON, flat. Raises `InputError(refusal)` unless UTF-8."""
    try:
        items = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    except UnicodeError:
        raise InputError(refusal) from None
    return np.fromiter(items, object, len(items))


def _strings(name: str, data: memoryview) -> Array:
    items: list[bytes] = []
    position = 0
    while position < len(data):
        start = position + _LENGTH.size
        end = start + (_LENGTH.unpack_from(data, position)[0] if start <= len(data) else 0)
        if end > len(data):
            raise InputError(
                f"tensor '{name}' ends inside element {len(items)}. "
                "Each BYTES element is a 4-byte little-endian length, then that many bytes."
            )
        items.append(bytes(data[start:end]))
        position = end
        if not len(items) % _STRINGS_A_CHECK:  # Short ones take many times their bytes.
            to_come = len(items) * (len(data) - position) // position
            ledger.reserve(to_come * _STRING_BYTES, f"tensor '{name}'", wait=False).release()
    return np.fromiter(items, object, len(items))
