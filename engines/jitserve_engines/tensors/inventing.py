"""Invented inputs, for warm-ups, checks at load, `verify`, `bench` and examples."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jitserve_engines.tensors.signature import DYNAMIC, Array, DType, TensorSpec

Shape: TypeAlias = tuple[int, ...]
Floats: TypeAlias = Callable[[np.random.Generator, Shape], Array]

SIZES = (4, 32, 48, 1, 3, 64, 224)
"""Sizes to try for dynamic axes. Image models often need a multiple of 32, or a height of 48."""

REALISTIC_SIZES = (48, 64, 32, 224, 4, 1, 3)
"""The same, for when it matters more to be near real inputs than to be quick."""

_MOST_ELEMENTS = 1 << 24
_MOST_USUAL_SIZE, _MOST_ELEMENTS_BEYOND = 64, 1 << 19
_MOST_POINTS = 64**3


def normal(deviation: float) -> Floats:
    return lambda random, shape: random.normal(0, deviation, shape)


def uniform(low: float, high: float) -> Floats:
    def draw(random: np.random.Generator, shape: Shape) -> Array:
        share = random.random(shape)  # `high - low` may overflow.
        return np.clip(low * (1 - share) + high * share, low, high)

    return draw


def _hundredths(random: np.random.Generator, shape: Shape) -> Array:
    """Two decimals keep examples short."""
    return random.integers(5, 100, shape) / 100


@dataclass(frozen=True)
class Distribution:
    """What to draw for each kind of dtype.

    Most tables and domains accept the defaults: floats in [0.05, 1), and integers 0 or 1.
    """

    floats: Floats = _hundredths
    integers: range = range(2)
    booleans: range = range(2)
    strings: tuple[str, ...] = ("text", "more text")

    def draw(self, dtype: DType, shape: Shape, random: np.random.Generator) -> Array:
        drawn: Array
        if dtype.kind == "O":
            drawn = random.choice(self.strings, shape)
        elif dtype.kind in "biu":
            among = self.booleans if dtype.kind == "b" else self.integers
            wide = np.int64 if among.start < 0 else np.uint64
            drawn = random.integers(among.start, among.stop - 1, shape, wide, endpoint=True)
        else:
            drawn = self.floats(random, shape)
        return np.asarray(drawn).astype(dtype)


def invent_shape(spec: TensorSpec, rows: int, size: int, step: int = 0, rank: int = 1) -> Shape:
    """A dynamic first axis has `rows`. Other dynamic axes have `size`, and each `step` more than
    the one before. `rank` is for a spec that has none."""
    shape = list((DYNAMIC,) * rank if spec.shape is None else spec.shape)
    later = [axis for axis, length in enumerate(shape) if axis and length == DYNAMIC]
    for n, axis in enumerate(later):
        shape[axis] = size + n * step
    return tuple(rows if length == DYNAMIC else length for length in shape)


def is_modest(specs: Sequence[TensorSpec], shapes: Sequence[Shape], size: int) -> bool:
    """Whether shapes that were invented from `size` are no larger than everyday inputs.

    A time limit stops a run only between two ops, and one op may take minutes on more.
    """
    most = _MOST_ELEMENTS if size <= _MOST_USUAL_SIZE else _MOST_ELEMENTS_BEYOND
    pairs = zip(specs, shapes, strict=True)
    return sum(map(math.prod, shapes)) <= most and all(_points(*p) <= _MOST_POINTS for p in pairs)


def _points(spec: TensorSpec, shape: Shape) -> int:
    """The product of the invented lengths, without the rows."""
    axes = zip((spec.shape or ())[1:], shape[1:], strict=False)
    return math.prod(length for declared, length in axes if declared == DYNAMIC)


def invent_inputs(
    specs: Sequence[TensorSpec], rows: int = 1, size: int = SIZES[0], seed: int = 0
) -> list[Array]:
    """Arrays that fit `specs`, from the default `Distribution`."""
    random, usual = np.random.default_rng(seed), Distribution()
    return [usual.draw(spec.dtype, invent_shape(spec, rows, size), random) for spec in specs]


def with_ones(inputs: Iterable[Array]) -> list[Array]:
    """Every integer becomes 1, since sizes and divisors refuse 0."""
    return [np.ones_like(array) if array.dtype.kind in "iu" else array for array in inputs]


def candidates(
    specs: Sequence[TensorSpec], rows: int = 1, sizes: Sequence[int] = SIZES, seed: int = 0
) -> Iterator[list[Array]]:
    """Different inputs that a function might accept, likeliest first."""
    seen = []
    for size in sizes:
        shapes = [invent_shape(spec, rows, size) for spec in specs]
        if shapes not in seen and is_modest(specs, shapes, size):
            seen.append(shapes)
            yield from candidates_of_size(specs, rows, size, seed)


def candidates_of_size(
    specs: Sequence[TensorSpec], rows: int, size: int, seed: int = 0
) -> Iterator[list[Array]]:
    """However large they are."""
    inputs = invent_inputs(specs, rows, size, seed)
    yield inputs
    if any(array.dtype.kind in "iu" for array in inputs):
        yield with_ones(inputs)
