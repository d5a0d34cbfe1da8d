"""How far a function's outputs are from those of the original."""

from collections.abc import Sequence
from typing import TypeAlias

from jitserve_engines.errors import InputError
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.comparing import TOTAL_DEVIATION, Deviation, deviation
from jitserve_engines.tensors.signature import Array

Samples: TypeAlias = Sequence[Sequence[Array]]
"""The inputs, or the outputs, of several calls."""


def answers_of(engine: Engine, samples: Samples) -> Samples:
    """Each sample has a seed, so that two forms of a random function make the same draws."""
    return [engine.run(inputs, Run(all_cores=False, seed=n)) for n, inputs in enumerate(samples)]


def deviations(expected: Samples, got: Samples) -> list[Deviation]:
    by_output = zip(zip(*expected, strict=True), zip(*got, strict=True), strict=True)
    return [deviation(*pair) for pair in by_output]


def deviations_of(engine: Engine, samples: Samples, expected: Samples) -> list[Deviation]:
    try:
        return deviations(expected, answers_of(engine, samples))
    except InputError:  # The original took these inputs.
        return [TOTAL_DEVIATION] * len(engine.outputs)


def worst(found: Sequence[Deviation]) -> float:
    return max((each.relative for each in found), default=0.0)
