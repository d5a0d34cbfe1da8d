"""Generates inputs on which a comparison means something: varied values, and more than one size."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jitserve_engines.layer import Function
from jitserve_engines.runtime.trial_runs import TimeLimit, time_limit
from jitserve_engines.tensors.comparing import is_exact
from jitserve_engines.tensors.inventing import (
    REALISTIC_SIZES,
    Distribution,
    Shape,
    invent_shape,
    normal,
    uniform,
)
from jitserve_engines.tensors.signature import DYNAMIC, Array

_SEARCH_SECONDS = 30.0
_MOST_ELEMENTS = 1 << 22
# From the most telling to the most widely accepted.
_DISTRIBUTIONS = (
    Distribution(normal(1), range(10)),
    Distribution(normal(1)),
    Distribution(uniform(0.05, 1)),
    Distribution(uniform(0.05, 1), range(1, 2)),
)


def generate_inputs(
    function: Function, shapes: Mapping[str, Shape], seed: int
) -> list[dict[str, Array]]:
    """The inputs of two calls, with three rows and with one, where `shapes` leaves that open.

    It prefers what the function accepts and answers with finite numbers, if it finds any in time.
    """
    random = np.random.default_rng(seed)
    sizes = list(REALISTIC_SIZES)
    given_rows = (
        shapes[spec.name][0]
        for spec in function.inputs
        if spec.name in shapes and spec.shape and spec.shape[0] == DYNAMIC
    )
    rows = next(given_rows, None)
    calls = []
    for count in (3, 1):
        with time_limit(_SEARCH_SECONDS) as limit:
            size, inputs = _search(function, shapes, rows or count, sizes, random, limit)
        calls.append({spec.name: x for spec, x in zip(function.inputs, inputs, strict=True)})
        sizes = [*(other for other in sizes if other != size), size]
    return calls


def _search(
    function: Function,
    given: Mapping[str, Shape],
    rows: int,
    sizes: Sequence[int],
    random: np.random.Generator,
    limit: TimeLimit,
) -> tuple[int, list[Array]]:
    options: dict[tuple[Shape, ...], int] = {}
    for count in dict.fromkeys((rows, 1)):  # Some functions take only one row.
        for size in sizes:
            shapes = tuple(given.get(s.name, invent_shape(s, count, size)) for s in function.inputs)
            options.setdefault(shapes, size)
    small = {s: size for s, size in options.items() if sum(map(math.prod, s)) <= _MOST_ELEMENTS}
    least = min(options, key=lambda shapes: sum(map(math.prod, shapes)))
    fallbacks: dict[bool, tuple[int, list[Array]]] = {}  # By whether the function took them.
    for shapes, size in (small or {least: options[least]}).items():
        for values in _DISTRIBUTIONS:
            inputs = [
                values.draw(spec.dtype, shape, random)
                for spec, shape in zip(function.inputs, shapes, strict=True)
            ]
            outputs = limit.attempt(function.engine, inputs)
            if outputs is not None and all(map(_is_finite, outputs)):
                return size, inputs
            fallbacks.setdefault(outputs is not None, (size, inputs))
        if True in fallbacks or limit.expired:
            break
    return fallbacks[max(fallbacks)]


def _is_finite(output: Array) -> bool:
    return is_exact(output) or bool(np.isfinite(output).all())
