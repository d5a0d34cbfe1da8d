"""Which decoding and encoding is short enough for the event loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitserve.wire.signature import Signature
from jitserve.wire.values import count_elements

INLINE_JSON_BYTES = 128 << 10
INLINE_BINARY_BYTES = 1 << 20
_INLINE_ELEMENTS = 1 << 13


def is_quick_to_read(signature: Signature, binary_bytes: int) -> bool:
    """For tensors that come as bytes. Strings and Python's own values are made one by one."""
    return binary_bytes <= INLINE_BINARY_BYTES and all(
        each.is_array and not each.spec.dtype.hasobject for each in signature.parameters
    )


def is_quick_to_write(results: Sequence[Any]) -> bool:
    """In any form."""
    return sum(map(count_elements, results)) <= _INLINE_ELEMENTS


def is_quick_to_copy(results: Sequence[Any]) -> bool:
    """For results that all go as bytes."""
    are_plain = all(type(each) is np.ndarray and not each.dtype.hasobject for each in results)
    return are_plain and sum(each.nbytes for each in results) <= INLINE_BINARY_BYTES
