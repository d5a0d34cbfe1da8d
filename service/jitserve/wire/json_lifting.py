"""Parses a large body that is nearly all numbers, without holding the interpreter.

Its long lists are lifted out as arrays, which leaves a short text for an ordinary parser.
"""

import json
import re
import secrets
from typing import Any

import numpy as np

from jitserve.wire import compiled
from jitserve.wire.datatypes import Buffer
from jitserve.wire.json_reading import MAX_DEPTH, finite, without_repeats
from jitserve_engines.tensors.signature import Array, DType

_DTYPES = {"f": "float32", "d": "float64", "i": "int32", "q": "int64"}
CODES: dict[DType, str] = {np.dtype(name): code for code, name in _DTYPES.items()}
"""The types that numbers can be read into directly."""

_LONGEST_REST = 16 << 10
_MOST_LISTS = 64
_MARK = secrets.token_hex(16)
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_THEN_NUMBERS = rb"\s*+:\s*+(?=\[[\s\[]*+[-\d])(?!\[[^\[\]]{0,64}\])"
_UP_TO_A_LIST = re.compile(
    rb'(?:[^"]++|%b(?!%b))*+%b%b' % (_STRING, _THEN_NUMBERS, _STRING, _THEN_NUMBERS)
)


def parse_lifting(body: Buffer, commas: int, dtype: DType | None) -> dict[str, Any] | None:
    """What `parse_object` gives, or None. Each array in it is the value of a key.

    With a `dtype`, the arrays have that type if it is one of `CODES`.
    """
    direct = None if dtype is None else CODES.get(dtype)
    space = np.empty((commas + 1) * np.dtype(direct or "d").itemsize, np.uint8)
    rest, arrays, position = bytearray(), {}, 0
    for number in range(_MOST_LISTS):
        if not (found := _UP_TO_A_LIST.match(body, position, position + _LONGEST_REST - len(rest))):
            break
        rest += body[position : (position := found.end())]
        if lifted := _lift(body, position, space, direct or "qd"):
            position, array = lifted
            arrays[mark := f"{_MARK} {number}"], space = array, space[array.nbytes :]
            rest += b'"%b"' % mark.encode()
    if len(rest) + len(body) - position > _LONGEST_REST:
        return None
    return _parse_rest(rest + body[position:], arrays)


def _lift(body: Buffer, start: int, space: Array, codes: str) -> tuple[int, Array] | None:
    """Short lists, such as a V2 shape, stay lists."""
    for code in codes:
        if (read := compiled.read_into(body, start, space, code)) is not None:
            end, shape = read
            array = np.ndarray(shape, _DTYPES[code], space)
            return (end, array) if array.size > MAX_DEPTH else None
    return None


def _parse_rest(text: bytearray, arrays: dict[str, Array]) -> dict[str, Any] | None:
    def put_back(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return without_repeats([(k, arrays.get(v, v) if type(v) is str else v) for k, v in pairs])

    try:
        document = json.loads(text.decode(), parse_float=finite, object_pairs_hook=put_back)
    except (ValueError, RecursionError):  # Only the whole text can say where the mistake is.
        return None
    return document if type(document) is dict else None
