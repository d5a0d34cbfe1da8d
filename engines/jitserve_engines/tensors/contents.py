"""A tensor's contents as bytes."""

import numpy as np

from jitserve_engines.tensors.signature import Array


def bytes_of(array: Array) -> Array:
    """Flat, and a view if the array is contiguous. It also takes bfloat16, as buffers do not."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
