"""Variances, medians and histograms."""

from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.elementary import is_nan
from jitserve_engines.compiler.lowering.ops.reductions import average, count, reduce, total
from jitserve_engines.compiler.lowering.ops.sorting import argsort
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import permute
from jitserve_engines.graph import GraphBuilder, Tensor

_ANY_INDEX = "the index is that of one of the equal entries; Paddle leaves open which"


@lowers("var", ignore=["unbiased"])
def var(
    g: GraphBuilder,
    x: Tensor,
    *,
    axis: Sequence[int] = (),
    keepdim: bool = False,
    correction: float = 1.0,
) -> Tensor:
    squares = reduce(g, "ReduceSumSquare", x - average(g, x, axis, True), axis, keepdim)
    return squares / g.op("Relu", g.cast(count(g, x, axis), x.dtype) - correction)


@lowers("std", ignore=["unbiased"])
def std(
    g: GraphBuilder,
    x: Tensor,
    *,
    axis: Sequence[int] = (),
    keepdim: bool = False,
    correction: float = 1.0,
) -> Tensor:
    variance = var(g, x, axis=axis, keepdim=keepdim, correction=correction)
    return g.op("Sqrt", variance)


def _as_rows(g: GraphBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Moves the sorted `axes` to the end, as one."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    x = permute(g, x, [*kept, *axes])
    if len(axes) == 1:
        return x
    return g.reshape(x, [g.shape(x, 0, len(kept)), count(g, x, range(len(kept), x.rank))])


def _median(
    g: GraphBuilder, x: Tensor, axis: Sequence[int], keepdim: bool, mode: str, skips_nan: bool
) -> tuple[Tensor, Tensor | None]:
    if mode not in ("avg", "min"):
        raise Refusal(f"mode '{mode}' is not supported")
    axes = sorted({each % max(x.rank, 1) for each in axis}) if x.rank else []
    axes = axes or list(range(x.rank))
    rows = _as_rows(g, x, axes)
    missing = is_nan(g, rows)
    ordered, order = argsort(g, rows)
    present = total(g, ~missing, [-1], True)
    lower = g.op("Where", present > 0, (present - 1) / 2, 0)
    middle = g.op("GatherElements", ordered, lower, axis=-1)
    index = g.op("GatherElements", order, lower, axis=-1)
    if mode == "avg":
        upper = g.op("GatherElements", ordered, present / 2, axis=-1)
        dtype = x.dtype if x.is_float else "float64" if skips_nan else "float32"
        middle, upper = g.cast(middle, dtype), g.cast(upper, dtype)
        middle = g.op("Where", g.op("Equal", middle, upper), middle, (middle + upper) * 0.5)
    if x.is_float:
        is_undefined = present < (1 if skips_nan else g.size(rows, -1))
        first_nan = g.op("ArgMax", g.cast(missing, "uint8"), axis=-1)
        middle = g.op("Where", is_undefined, np.nan, middle)
        index = g.op("Where", is_undefined, -1 if skips_nan else first_nan, index)

    def shaped(column: Tensor) -> Tensor:
        result = g.op("Squeeze", column, [-1])
        return g.op("Unsqueeze", result, axes) if keepdim and axes else result

    return shaped(middle), shaped(index) if mode == "min" else None


@lowers("median", limits=_ANY_INDEX)
def median(
    g: GraphBuilder, x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = True, mode: str = "avg"
) -> tuple[Tensor, Tensor | None]:
    return _median(g, x, axis, keepdim, mode, skips_nan=False)


@lowers("nanmedian", limits=_ANY_INDEX)
def nanmedian(
    g: GraphBuilder, x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = True, mode: str = "avg"
) -> tuple[Tensor, Tensor | None]:
    middle, index = _median(g, x, axis, keepdim, mode, skips_nan=True)
    return g.cast(middle, x.dtype), index


def _tally(g: GraphBuilder, bins: Tensor, amounts: Tensor, length: Tensor | int) -> Tensor:
    zeros = g.full([length], 0, amounts.dtype)
    return g.op("ScatterElements", zeros, bins, amounts, reduction="add")


@lowers("bincount")
def bincount(
    g: GraphBuilder, x: Tensor, weights: Tensor | None = None, minlength: Tensor | None = None
) -> Tensor:
    bins = g.cast(x, "int64")
    bins = g.require(bins, bins >= 0, f"no negative {named(g, 'values', x)} for bincount")
    least = g.constant([0]) if minlength is None else g.sizes(minlength)
    lengths = g.cast(g.op("Concat", bins + 1, least, axis=0), "float64")
    if weights is None:
        amounts = g.full(g.shape(bins), 1, "int64")
    else:
        amounts = weights if weights.dtype == np.float32 else g.cast(weights, "float64")
    return _tally(g, bins, amounts, reduce(g, "ReduceMax", lengths))


@lowers("histogram")
def histogram(
    g: GraphBuilder,
    x: Tensor,
    weight: Tensor | None = None,
    *,
    bins: int = 100,
    min_: float = 0.0,
    max_: float = 0.0,
    density: bool = False,
) -> Tensor:
    x = g.reshape(x, [-1])
    if min_ == max_:  # Paddle then takes the range of the data.
        low, high = reduce(g, "ReduceMin", x), reduce(g, "ReduceMax", x)
    else:
        low, high = (g.cast(g.constant(end, "float64"), x.dtype) for end in (min_, max_))
    margin = g.cast(g.op("Equal", low, high), x.dtype)
    low, high = low - margin, high + margin
    inside = (x >= low) & (x <= high)
    position = g.op("Where", inside, (x - low) * bins / (high - low), 0)
    position = g.cast(g.op("Min", position, bins - 1), "int64")
    if weight is None and not density:
        return _tally(g, position, g.cast(inside, "int64"), bins)
    amounts = g.cast(inside, "float32")
    if weight is not None:
        amounts = g.op("Where", inside, g.cast(g.reshape(weight, [-1]), "float32"), 0)
    counts = _tally(g, position, amounts, bins)
    if not density:
        return counts
    return counts / (total(g, counts) * (g.cast(high - low, "float32") / bins))
