"""Generates inputs on which a comparison means something: varied values, and more than one size."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jitserve_engines.layer import Function
from jitserve_engines.runtime.samples import REALISTIC_SIZES, TimeLimit, time_limit
from jitserve_engines.tensors.signature import DYNAMIC, Array, TensorSpec

Shape = tuple[int, ...]

_SEARCH_SECONDS = 30.0
_MOST_ELEMENTS = 1 << 22
# From the most telling to the most widely accepted: whether floats are signed, and the integers.
_RANGES = ((True, range(10)), (True, range(2)), (False, range(2)), (False, range(1, 2)))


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
            shapes = tuple(given.get(s.name) or _shape(s, count, size) for s in function.inputs)
            options.setdefault(shapes, size)
    small = {s: size for s, size in options.items() if sum(map(math.prod, s)) <= _MOST_ELEMENTS}
    least = min(options, key=lambda shapes: sum(map(math.prod, shapes)))
    fallbacks: dict[bool, tuple[int, list[Array]]] = {}  # By whether the function took them.
    for shapes, size in (small or {least: options[least]}).items():
        for signed, integers in _RANGES:
            inputs = [
                _values(spec, shape, signed, integers, random)
                for spec, shape in zip(function.inputs, shapes, strict=True)
            ]
            outputs = limit.attempt(function.engine, inputs)
            if outputs is not None and all(np.isfinite(output).all() for output in outputs):
                return size, inputs
            fallbacks.setdefault(outputs is not None, (size, inputs))
        if True in fallbacks or limit.expired:
            break
    return fallbacks[max(fallbacks)]


def _shape(spec: TensorSpec, rows: int, size: int) -> Shape:
    declared = (DYNAMIC,) if spec.shape is None else spec.shape
    return tuple((size if axis else rows) if n == DYNAMIC else n for axis, n in enumerate(declared))


def _values(
    spec: TensorSpec, shape: Shape, signed: bool, integers: range, random: np.random.Generator
) -> Array:
    if spec.dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if spec.dtype.kind in "iu":
        return np.asarray(random.integers(integers.start, integers.stop, shape), spec.dtype)
    values = random.normal(0, 1, shape) if signed else random.uniform(0.05, 1, shape)
    return np.asarray(values).astype(spec.dtype)
