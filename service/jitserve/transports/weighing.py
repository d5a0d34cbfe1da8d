"""Estimates the memory that decoding a body or encoding a result takes at its peak.

It looks at a sample, because one number may take 2 bytes or 20 in either form.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitserve.wire.datatypes import Buffer
from jitserve.wire.json_writing import flat_json
from jitserve.wire.signature import Signature
from jitserve.wire.values import count_bytes, count_elements
from jitserve_engines.tensors.signature import Array

_SAMPLED_BYTES, _SAMPLED_ELEMENTS = 1 << 13, 256
# The peaks of a decoding process and its worker together, for each byte and each kind of value.
_BYTE, _NUMBER, _LIST, _OBJECT = 3, 40, 24, 200
_STRING_TAG = 0x42  # Of `bytes_contents`.
_TEXT_COPIES = 3.25  # In pieces, joined, and inside the reply.
_STRING_OVERHEAD = 48


def _by_byte(weights: Mapping[int, int]) -> Array:
    return np.array([_BYTE + weights.get(byte, 0) for byte in range(256)])


_JSON = _by_byte({ord(","): _NUMBER, ord("["): _LIST, ord('"'): _OBJECT // 2, ord("{"): _OBJECT})
_VARINTS = _by_byte(dict.fromkeys(range(128), _NUMBER))  # Each ends in one such byte.
_STRINGS = _by_byte({_STRING_TAG: _OBJECT})


def of_json(text: Buffer) -> int:
    return _weigh(text, _JSON)


def of_message(signature: Signature, message: Buffer) -> int:
    """For a gRPC request whose tensors are in typed fields."""
    kinds = {each.spec.dtype.kind for each in signature.parameters}
    integers = _weigh(message, _VARINTS) if kinds & set("biu") else 0
    return max(integers, _weigh(message, _STRINGS) if "O" in kinds else 0, 5 * len(message))


def of_text(results: Sequence[Any]) -> int:
    """For results that go as JSON."""
    return int(_TEXT_COPIES * sum(map(_text_bytes, results)))


def of_bytes(results: Sequence[Any], copies: int) -> int:
    """For results that go as bytes, by a transport that copies plain arrays so often."""
    return sum(copies * each.nbytes if _is_plain(each) else of_text([each]) for each in results)


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


def _text_bytes(value: Any) -> float:
    if type(value) is not np.ndarray:
        return count_bytes(value)
    if not value.size:
        return len("[],") * count_elements(value)
    sample = value.flat[_positions(value.size, _SAMPLED_ELEMENTS)]
    if value.dtype.hasobject:
        return value.size * (_STRING_OVERHEAD + sum(map(len, sample)) / len(sample))
    lists = value.size // value.shape[-1] if value.ndim else 0
    return value.size * len(flat_json(sample)) / len(sample) + len("[]") * lists


def _weigh(data: Buffer, weights: Array) -> int:
    if not len(data):
        return 0
    sample = np.frombuffer(data, np.uint8)[_positions(len(data), _SAMPLED_BYTES)]
    return int(weights[sample].mean() * len(data))


def _positions(size: int, count: int) -> Array:
    """Drawn, since even steps could fall in with a pattern."""
    return np.random.default_rng(size).integers(0, size, count)
