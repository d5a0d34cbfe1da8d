"""Shares equal tensors among the functions of a layer."""

import zlib

import numpy as np

from jitserve_engines.tensors.contents import bytes_of
from jitserve_engines.tensors.signature import Array, DType


class TensorPool:
    """Keeps one read-only array for each distinct tensor of a layer."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[DType, tuple[int, ...], int], list[Array]] = {}

    def share(self, array: Array) -> Array:
        data = bytes_of(array)  # As numbers, 0.0 would equal -0.0 and NaN would equal nothing.
        similar = self._arrays.setdefault((array.dtype, array.shape, zlib.crc32(data.data)), [])
        for known in similar:
            if np.array_equal(bytes_of(known), data):
                return known
        array.flags.writeable = False
        similar.append(array)
        return array
