"""Compares tensors. Each caller brings its own tolerance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitserve_engines.tensors.signature import Array


def is_exact(array: Array) -> bool:
    """Whether its dtype knows no rounding, so that only equal values match."""
    return array.dtype.kind in "biuO"


def same_type(first: Array, second: Array) -> bool:
    return (first.dtype, first.shape) == (second.dtype, second.shape)


def widened(array: Array) -> Array:
    """In a dtype in which a difference of narrower numbers does not overflow."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def scale_of(array: Array) -> float:
    """The largest finite magnitude, or 0 for an exact dtype.

    A sum's rounding follows its terms, so a result near 0 is judged by the tensor's scale.
    """
    if is_exact(array):
        return 0.0
    magnitudes = np.abs(widened(array))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def is_close(got: Array, expected: Array, rtol: float, atol: float) -> bool:
    """Dtypes and shapes must be equal. A NaN or an infinity matches only itself."""
    if not same_type(got, expected):
        return False
    if is_exact(expected):
        return bool(np.array_equal(got, expected))
    with np.errstate(all="ignore"):
        return bool(np.allclose(widened(got), widened(expected), rtol, atol, equal_nan=True))


@dataclass(frozen=True)
class Deviation:
    """Of one output, over all samples. Infinite if a shape differs, or a NaN comes or goes."""

    relative: float
    """The norm of the difference over the original's. Unless floats: the share that differ."""
    largest: float


TOTAL_DEVIATION = Deviation(math.inf, math.inf)


def deviation(expected: Sequence[Array], got: Sequence[Array]) -> Deviation:
    """Of one output, given its arrays from several calls."""
    if [array.shape for array in expected] != [array.shape for array in got]:
        return TOTAL_DEVIATION
    want, have = (np.concatenate([array.ravel() for array in side]) for side in (expected, got))
    share = float((want != have).sum() / max(want.size, 1))
    if want.dtype.kind == "O":
        return Deviation(share, float(share > 0))
    exact = is_exact(want)
    want, have = widened(want), widened(have)
    finite = np.isfinite(want) & np.isfinite(have)
    if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
        return TOTAL_DEVIATION
    difference = have[finite] - want[finite]
    largest = float(np.abs(difference).max(initial=0))
    if exact or not largest:
        return Deviation(share if exact else 0.0, largest)
    scale = np.linalg.norm(want[finite])
    return Deviation(float(np.linalg.norm(difference) / scale) if scale else math.inf, largest)
