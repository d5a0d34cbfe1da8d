"""The invented calls on which an optimised function is compared with the plain one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jitserve_engines.tensors.inventing import (
    SIZES,
    Distribution,
    invent_inputs,
    invent_shape,
    is_modest,
    normal,
    with_ones,
)
from jitserve_engines.tensors.signature import Array, DType, TensorSpec

Values = Literal["positive", "ones", "signed", "large", "small"]

_MAGNITUDES = {"signed": 1.0, "large": 50.0, "small": 1e-3}
_MOST_BROADCASTS = 4


@dataclass(frozen=True)
class Trial:
    specs: tuple[TensorSpec, ...]
    """With every size fixed."""
    values: Values
    may_refuse: bool = False
    """Callers seldom send such shapes, so it is enough that a refused call is tried again."""

    def inputs(self, seed: int) -> list[Array]:
        arrays = invent_inputs(self.specs, seed=seed)
        if self.values == "positive":
            return arrays
        if self.values == "ones":
            return with_ones(arrays)
        random, magnitude = np.random.default_rng(seed), _MAGNITUDES[self.values]
        return [
            array
            if array.dtype.kind in "bO"
            else _distribution(array.dtype, magnitude).draw(array.dtype, array.shape, random)
            for array in arrays
        ]


def openings(specs: Sequence[TensorSpec]) -> Iterator[tuple[Trial, int]]:
    """Trials that a function is likely to accept, each with the size of its dynamic axes."""
    has_integers = any(spec.dtype.kind in "iu" for spec in specs)
    kinds: tuple[Values, ...] = ("positive", "ones") if has_integers else ("positive",)
    seen = set()
    for rows, size in [*((2, size) for size in SIZES), (4, 4), *((1, size) for size in SIZES)]:
        sized = _sized(specs, rows, size)
        if sized not in seen and _is_modest(specs, sized, size):
            seen.add(sized)
            yield from ((Trial(sized, kind), size) for kind in kinds)


def variations(
    specs: Sequence[TensorSpec], opening: Trial, size: int, bounded: bool
) -> list[Trial]:
    """Other values and shapes than those of an accepted opening, the most telling first."""
    values: Values = "ones" if opening.values == "ones" else "signed"
    trials = [
        replace(opening, values="signed"),
        Trial(_sized(specs, 3, size, step=size if size > 4 else 1), values),
        Trial(_sized(specs, 1, 1), values),
    ]
    if bounded:  # Otherwise a value may be a size, or a number of steps.
        trials += [replace(opening, values="large"), replace(opening, values="small")]
    least = _sized(specs, 1, 1)
    for n in range(min(len(specs), _MOST_BROADCASTS)):  # One input broadcasts against the others.
        mixed = (*opening.specs[:n], least[n], *opening.specs[n + 1 :])
        trials.append(Trial(mixed, values, may_refuse=mixed not in (least, opening.specs)))
    others = (trial for trial in dict.fromkeys(trials) if trial != opening)
    return [trial for trial in others if _is_modest(specs, trial.specs, size)]


def _sized(
    specs: Sequence[TensorSpec], rows: int, size: int, step: int = 0
) -> tuple[TensorSpec, ...]:
    return tuple(replace(s, shape=invent_shape(s, rows, size, step, rank=2)) for s in specs)


def _is_modest(specs: Sequence[TensorSpec], sized: Sequence[TensorSpec], size: int) -> bool:
    return is_modest(specs, [spec.shape or () for spec in sized], size)


def _distribution(dtype: DType, magnitude: float) -> Distribution:
    """Wider integers are mostly indices or sizes, so they stay small."""
    large = range(-128, 128) if dtype.itemsize == 1 else range(-9, 10)
    return Distribution(normal(magnitude), range(3) if magnitude <= 1 else large)
