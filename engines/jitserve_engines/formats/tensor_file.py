"""Reads `.pdiparams` files: tensors back to back, without names or a count."""

import math
import struct
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from jitserve_engines.formats import schema
from jitserve_engines.formats.dtypes import DTYPE_CODES, declared_shape
from jitserve_engines.formats.opening import (
    damaged,
    open_file,
    read_array,
    refuse_checkpoint,
    size_of,
)
from jitserve_engines.formats.tensor_pool import TensorPool
from jitserve_engines.tensors.signature import Array, DType

_MAX_HEADER_BYTES = 1024
_MAX_LOD_LEVELS = 32


@dataclass(frozen=True)
class _Header:
    dtype: DType
    shape: tuple[int, ...]
    offset: int


def read_tensors(path: Path, pool: TensorPool) -> list[Array]:
    with open_file(path) as file:
        refuse_checkpoint(path, file.peek(2))
        size = size_of(file)
        headers: list[_Header] = []
        try:  # All headers first, so that a cut-off file is refused before its bulk is read.
            while file.tell() < size:
                headers.append(_read_header(file, size))
            return [pool.share(read_array(file, h.offset, h.dtype, h.shape)) for h in headers]
        except ValueError as error:
            raise damaged(path, f"at tensor {len(headers) + 1}, {error}") from error


def _read_header(file: BufferedReader, size: int) -> _Header:
    """Leaves the file at the next tensor."""
    version, levels = _unpack(file, "<IQ")
    if version != 0 or levels > _MAX_LOD_LEVELS:
        raise ValueError("there is no Paddle tensor")
    for _ in range(levels):  # Sequence offsets, which mean nothing for a parameter.
        _skip(file, _unpack(file, "<Q")[0], size)
    version, length = _unpack(file, "<II")
    if version != 0 or length > _MAX_HEADER_BYTES:
        raise ValueError("there is no Paddle tensor")
    desc = schema.parse("TensorDesc", file.read(length))
    shape = declared_shape(desc.dims)
    if not desc.HasField("dtype") or min(shape, default=0) < 0:
        raise ValueError("the type or the shape is missing")
    if desc.dtype not in DTYPE_CODES:
        raise ValueError(f"the element type {desc.dtype} is unknown")
    header = _Header(DTYPE_CODES[desc.dtype], shape, file.tell())
    _skip(file, math.prod(shape) * header.dtype.itemsize, size)
    return header


def _unpack(file: BufferedReader, layout: str) -> tuple[int, ...]:
    try:
        return struct.unpack(layout, file.read(struct.calcsize(layout)))
    except struct.error as error:
        raise ValueError("the file ends within a header") from error


def _skip(file: BufferedReader, count: int, size: int) -> None:
    left = size - file.tell()
    if count > left:
        raise ValueError(f"{count} bytes should follow but only {left} do")
    file.seek(count, 1)
