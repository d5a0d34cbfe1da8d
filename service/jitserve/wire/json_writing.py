"""Writes arrays as valid JSON, with each float in its shortest form."""

import math
from typing import Any

import numpy as np
import orjson

from jitserve_engines.tensors.signature import Array

# orjson holds the interpreter while it writes, so a large array goes in pieces.
_PIECE = 1 << 14
_N = ord("n")


def dumps(document: Any) -> bytes:
    return orjson.dumps(document, None, orjson.OPT_SERIALIZE_NUMPY)


def tensor_json(array: Array) -> orjson.Fragment:
    """Nested as its shape is, for a document that goes to `dumps`."""
    return orjson.Fragment(_write(array))


def flat_json(array: Array) -> bytes:
    """The elements as one list."""
    flat = array.ravel()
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


def _write(array: Array) -> bytes:
    if not array.ndim:
        return _write(array.reshape(1))[1:-1]
    if not array.size:
        return _empty(array.shape)
    if array.size > _PIECE:
        rows = _PIECE // (array.size // len(array))
        if rows:
            pieces = (_write(array[n : n + rows])[1:-1] for n in range(0, len(array), rows))
        else:
            pieces = (_write(row) for row in array)
        return b"".join((b"[", b",".join(pieces), b"]"))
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


def _empty(shape: tuple[int, ...]) -> bytes:
    if not shape[0]:
        return b"[]"
    row = _empty(shape[1:])
    return b"[" + (row + b",") * (shape[0] - 1) + row + b"]"
