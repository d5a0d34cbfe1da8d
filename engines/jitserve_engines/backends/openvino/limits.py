"""The numbers for which OpenVINO computes what onnxruntime does, and what counts as the same."""

from collections.abc import Sequence

import numpy as np

from jitserve_engines.tensors.comparing import is_close, scale_of
from jitserve_engines.tensors.signature import Array

EXACT_INTEGERS = 2**24
"""Integers below this magnitude survive a trip through float32."""

ORDINARY_FLOATS = 2.0**40
"""Floats below this magnitude can be squared and summed without overflow."""

_RTOL = 5e-4
_RTOL_OF_LARGEST = 2e-5


def is_ordinary(array: Array) -> bool:
    """OpenVINO's kernels treat empty tensors, NaN and infinity in their own ways."""
    if array.size == 0:
        return False
    limit = EXACT_INTEGERS if array.dtype.kind in "biu" else ORDINARY_FLOATS
    return -limit < float(array.min()) and float(array.max()) < limit


def same_answers(expected: Sequence[Array], got: Sequence[Array]) -> bool:
    """Equal but for the rounding of another order of sums, however small the values are."""
    return len(expected) == len(got) and all(map(_close, expected, got))


def _close(expected: Array, got: Array) -> bool:
    is_finite = bool(np.isfinite(expected).all())
    return is_finite and is_close(got, expected, _RTOL, _RTOL_OF_LARGEST * scale_of(expected))
