"""Paddle's numbers for element types, as in `.pdiparams` and legacy programs."""

import ml_dtypes
import numpy as np

from jitserve_engines.signature import DType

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
