"""Writes arrays as valid JSON, with each float in its shortest form."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from jitserve.wire.datatypes import Buffer
from jitserve_engines.tensors.signature import Array

# orjson holds the interpreter while it writes, so a large array goes in pieces.
_PIECE = 1 << 14
_N = ord("n")
LONG = 1 << 18
_GAP = b"\0"  # No JSON has it.
_LONGEST_FLOAT = len("-1.2345678901234567e-308")


class LongArrays:
    """Leaves gaps for the long arrays of one text, and then writes them straight into it.

    Each copy of so much text would take fresh pages, which costs as much as writing the numbers.
    """

    def __init__(self) -> None:
        self._arrays: list[Array] = []

    def gap_for(self, value: Any) -> bytes | None:
        """If it is a long array. Ask in the order of the text."""
        if type(value) is not np.ndarray or value.size < LONG or value.dtype.hasobject:
            return None
        self._arrays.append(value)
        return _GAP

    def fill(self, text: bytes) -> Buffer:
        if not self._arrays:
            return text
        most = len(text) + sum(map(_most_bytes, self._arrays))
        whole, size = np.empty(most, np.uint8).data, 0  # Only what is written takes memory.
        for piece in self._pieces(text):
            whole[size : size + len(piece)] = piece
            size += len(piece)
        return whole[:size]

    def _pieces(self, text: bytes) -> Iterator[Buffer]:
        first, *others = text.split(_GAP)
        yield first
        for array, after in zip(self._arrays, others, strict=True):
            yield from _pieces(array)
            yield after


def dumps(document: Any) -> bytes:
    return orjson.dumps(document, None, orjson.OPT_SERIALIZE_NUMPY)


def tensor_json(array: Array) -> orjson.Fragment:
    """Nested as its shape is, for a document that goes to `dumps`."""
    return orjson.Fragment(_write(array))


def flat_json(flat: Array) -> bytes:
    """For an array of one axis."""
    if len(flat) <= _PIECE and flat.dtype.kind in "fiub":
        text = orjson.dumps(flat, None, orjson.OPT_SERIALIZE_NUMPY)
        if _N not in text:
            return text
    return _write(flat)


def plain_number(number: Any) -> Any:
    """JSON has no words for non-finite numbers, so they are strings."""
    if not isinstance(number, float | np.floating) or math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def plain_numbers(value: Any) -> Any:
    """The same for an attribute, which may be a list."""
    return list(map(plain_number, value)) if isinstance(value, list) else plain_number(value)


def _most_bytes(array: Array) -> int:
    """A system refuses more addresses than it has memory, so a mask must not count as floats."""
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        longest = len(str(limits.min or limits.max))
    else:
        longest = len("false") if array.dtype.kind == "b" else _LONGEST_FLOAT
    lists = sum(math.prod(array.shape[:axis]) for axis in range(array.ndim))
    return array.size * (longest + len(",")) + lists * len("[]")


def _write(array: Array) -> bytes:
    if not array.ndim:
        return _write(array.reshape(1))[1:-1]
    if not array.size:
        return _empty(array.shape)
    if array.size > _PIECE:
        return b"".join(_pieces(array))
    kind = array.dtype.kind
    if kind == "O":
        return orjson.dumps(array.tolist())
    if kind == "V":  # bfloat16
        array = array.astype(np.float32)
    text = dumps(np.ascontiguousarray(array))
    if kind not in "fV" or _N not in text:  # orjson writes null for what is not finite.
        return text
    words = (dumps(plain_number(number)) for number in array[~np.isfinite(array)].ravel())
    first, *rest = text.split(b"null")
    return first + b"".join(word + part for word, part in zip(words, rest, strict=True))


def _pieces(array: Array) -> Iterator[Buffer]:
    rows = _PIECE // (array.size // len(array))
    for start in range(0, len(array), rows or 1):
        yield b"," if start else b"["
        if rows:
            yield memoryview(_write(array[start : start + rows]))[1:-1]
        else:
            yield from _pieces(array[start])
    yield b"]"


def _empty(shape: tuple[int, ...]) -> bytes:
    if not shape[0]:
        return b"[]"
    row = _empty(shape[1:])
    return b"[" + (row + b",") * (shape[0] - 1) + row + b"]"
