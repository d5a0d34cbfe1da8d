"""How far a function's outputs are from those of the original."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jitserve_engines.errors import InputError
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.signature import Array

Samples: TypeAlias = Sequence[Sequence[Array]]
"""The inputs, or the outputs, of several calls."""


@dataclass(frozen=True)
class Deviation:
    """Of one output, over all samples. Infinite if a shape differs, or a NaN comes or goes."""

    relative: float
    """The norm of the difference over the original's. Unless floats: the share that differ."""
    largest: float


_TOTAL = Deviation(math.inf, math.inf)


def answers_of(engine: Engine, samples: Samples) -> Samples:
    """Each sample has a seed, so that two forms of a random function make the same draws."""
    return [engine.run(inputs, Run(all_cores=False, seed=n)) for n, inputs in enumerate(samples)]


def deviations(expected: Samples, got: Samples) -> list[Deviation]:
    by_output = zip(zip(*expected, strict=True), zip(*got, strict=True), strict=True)
    return [_deviation(*pair) for pair in by_output]


def deviations_of(engine: Engine, samples: Samples, expected: Samples) -> list[Deviation]:
    try:
        return deviations(expected, answers_of(engine, samples))
    except InputError:  # The original took these inputs.
        return [_TOTAL] * len(engine.outputs)


def worst(found: Sequence[Deviation]) -> float:
    return max((each.relative for each in found), default=0.0)


def _deviation(expected: Sequence[Array], got: Sequence[Array]) -> Deviation:
    if [array.shape for array in expected] != [array.shape for array in got]:
        return _TOTAL
    want, have = (np.concatenate([array.ravel() for array in side]) for side in (expected, got))
    share = float((want != have).sum() / max(want.size, 1))
    if want.dtype.kind == "O":
        return Deviation(share, float(share > 0))
    is_exact = want.dtype.kind in "biu"
    want, have = want.astype(np.float64), have.astype(np.float64)
    finite = np.isfinite(want) & np.isfinite(have)
    if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
        return _TOTAL
    difference = have[finite] - want[finite]
    largest = float(np.abs(difference).max(initial=0))
    if is_exact or not largest:
        return Deviation(share if is_exact else 0.0, largest)
    scale = np.linalg.norm(want[finite])
    return Deviation(float(np.linalg.norm(difference) / scale) if scale else math.inf, largest)
