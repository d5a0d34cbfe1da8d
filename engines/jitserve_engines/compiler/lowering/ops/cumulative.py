"""Running sums, products and extremes along an axis."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from jitserve_engines.compiler.lowering.elementary import is_nan, log1p
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.sizes import from_axis
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC, DType

Combine: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]

_INT64 = np.dtype("int64")


def _shifted(
    g: GraphBuilder, x: Tensor, axis: int, distance: Tensor | int, reverse: bool
) -> tuple[Tensor, Tensor]:
    """For each element, the one that comes `distance` earlier, and whether there is one."""
    size = g.size(x, axis)
    here = g.arange(size).set_shape([x.shape[axis]])
    there = here + distance if reverse else here - distance
    exists = (there >= 0) & (there < size)
    earlier = g.op("Gather", x, g.op("Where", exists, there, here), axis=axis)
    return earlier, from_axis(g, exists, axis % x.rank, x.rank)


def _scan(
    g: GraphBuilder, parts: Sequence[Tensor], axis: int, combine: Combine, reverse: bool = False
) -> Sequence[Tensor]:
    """An inclusive scan in log2(n) steps, each of which doubles how far back it has looked."""

    def step(distance: Tensor | int, later: Sequence[Tensor]) -> list[Tensor]:
        earlier, exists = zip(
            *(_shifted(g, x, axis, distance, reverse) for x in later), strict=True
        )
        joined = combine(earlier, later)
        return [g.op("Where", exists[0], *pair) for pair in zip(joined, later, strict=True)]

    if (length := parts[0].shape[axis]) != DYNAMIC:
        for doubling in range(max(length - 1, 0).bit_length()):
            parts = step(2**doubling, parts)
        return parts

    size = g.size(parts[0], axis)

    def body(distance: Tensor, *later: Tensor) -> list[Tensor]:
        return [distance * 2 < size, distance * 2, *step(distance, later)]

    return g.while_(size > 1, [g.constant(1), *parts], body)[1:]


def _running(
    g: GraphBuilder,
    x: Tensor,
    axis: int,
    combine: Callable[[Tensor, Tensor], Tensor],
    start: float | None,
    reverse: bool,
) -> Tensor:
    """With a `start`, each result leaves out its own element."""
    if x.rank == 0:
        return x if start is None else g.constant(start, x.dtype)
    if start is not None:
        earlier, exists = _shifted(g, x, axis, 1, reverse)
        x = g.op("Where", exists, earlier, start)
    return _scan(g, [x], axis, lambda a, b: [combine(a[0], b[0])], reverse)[0]


@moves("cumsum")
def cumsum(
    g: GraphBuilder,
    x: Tensor,
    axis: Tensor,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    if x.known_shape == () and not flatten:
        return x
    x, axis = (g.reshape(x, [-1]), g.constant(0)) if flatten else (x, g.scalar(axis))
    return g.op("CumSum", x, g.cast(axis, "int64"), exclusive=exclusive, reverse=reverse)


@lowers("cumprod")
def cumprod(
    g: GraphBuilder, x: Tensor, *, dim: int, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    return _running(g, x, dim, lambda a, b: a * b, 1 if exclusive else None, reverse)


@lowers("logcumsumexp")
def logcumsumexp(
    g: GraphBuilder,
    x: Tensor,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
        gap = g.op("Where", g.op("Equal", a, b), 0, g.op("Abs", a - b))  # Equal infinities.
        return g.op("Max", a, b) + log1p(g, g.op("Exp", -gap))

    x, axis = (g.reshape(x, [-1]), 0) if flatten else (x, axis)
    start = float(np.finfo(x.dtype).min) if exclusive else None
    return _running(g, x, axis, log_add_exp, start, reverse)


def _running_extreme(
    g: GraphBuilder, x: Tensor, axis: int, dtype: DType, comparison: str
) -> tuple[Tensor, Tensor]:
    """The last of equal values wins, and NaN wins over every number."""

    def combine(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
        wins = g.op(comparison, later[0], earlier[0])
        wins = wins | is_nan(g, later[0]) if x.is_float else wins
        return [g.op("Where", wins, new, old) for new, old in zip(later, earlier, strict=True)]

    if x.rank == 0:
        return x, g.constant(0, dtype)
    steps = from_axis(g, g.arange(g.size(x, axis)), axis % x.rank, x.rank)
    positions = g.op("Expand", steps, g.shape(x))
    values, indices = _scan(g, [x, positions.set_shape(x.shape)], axis, combine)
    return values, g.cast(indices, dtype)


@lowers("cummax")
def cummax(
    g: GraphBuilder, x: Tensor, *, axis: int = -1, dtype: DType = _INT64
) -> tuple[Tensor, Tensor]:
    return _running_extreme(g, x, axis, dtype, "GreaterOrEqual")


@lowers("cummin")
def cummin(
    g: GraphBuilder, x: Tensor, *, axis: int = -1, dtype: DType = _INT64
) -> tuple[Tensor, Tensor]:
    return _running_extreme(g, x, axis, dtype, "LessOrEqual")
