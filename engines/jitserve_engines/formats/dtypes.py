"""Paddle's numbers for element types, as in `.pdiparams` and legacy programs."""

import operator
from collections.abc import Iterable

import ml_dtypes
import numpy as np

from jitserve_engines.tensors.signature import DYNAMIC, DType

DTYPE_CODES: dict[int, DType] = {
    0: np.dtype("bool"),
    1: np.dtype("int16"),
    2: np.dtype("int32"),
    3: np.dtype("int64"),
    4: np.dtype("float16"),
    5: np.dtype("float32"),
    6: np.dtype("float64"),
    20: np.dtype("uint8"),
    21: np.dtype("int8"),
    22: np.dtype(ml_dtypes.bfloat16),
    23: np.dtype("complex64"),
    24: np.dtype("complex128"),
}

MAX_RANK = 32


def declared_shape(dims: Iterable[int]) -> tuple[int, ...]:
    """Raises ValueError for sizes that no tensor has."""
    shape = tuple(max(operator.index(size), DYNAMIC) for size in dims)
    if len(shape) > MAX_RANK or any(size >= 2**63 for size in shape):
        raise ValueError(f"a tensor has the impossible shape {list(shape[:MAX_RANK])}")
    return shape
