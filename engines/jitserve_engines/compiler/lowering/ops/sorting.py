"""Ops that search or sort."""

from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.sizes import (
    Number,
    as_shape,
    as_tensor,
    cut,
    flat,
    positive_axis,
    size_of,
    with_axes,
)
from jitserve_engines.compiler.lowering.varying_axis import VaryingAxis
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC, DType

_TIES = (
    "equal entries come in the order of their positions; Paddle leaves that order open; "
    "a row must not hold both of the two largest finite floats"
)


def _register_extreme(name: str, op_type: str, never: float) -> None:
    @lowers(name)
    def position(
        g: GraphBuilder,
        x: Tensor,
        axis: int | Tensor = -1,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        key = g.op("Where", g.op("IsNaN", x), never, x) if x.is_float else x
        if flatten or x.rank == 0:
            found = g.op(op_type, flat(g, key), axis=0, keepdims=0)
            found = with_axes(g, found, range(x.rank if keepdims else 0))
        elif isinstance(axis, Tensor):
            view = VaryingAxis(g, x, axis)
            found = view.unfold(g.op(op_type, view.fold(key), axis=1, keepdims=keepdims))
        else:
            found = g.op(op_type, key, axis=positive_axis(axis, x.rank), keepdims=keepdims)
        return g.cast(found, dtype or "int64")


_register_extreme("argmax", "ArgMax", -np.inf)
_register_extreme("argmin", "ArgMin", np.inf)


def _with_nan_last(g: GraphBuilder, x: Tensor, axis: int) -> Tensor:
    """NaN, infinity and the largest float each move down a place, which the next one must leave."""
    most = np.finfo(x.dtype).max
    below = np.nextafter(most, -most)
    numbers = g.op("Where", x > most, most, g.op("Min", x, below))
    has_most, has_below = (
        g.op("ReduceSum", g.cast(g.op("Equal", x, each), "float32"), [axis]) > 0
        for each in (most, below)
    )
    expects = f"not both of the two largest finite numbers of {x.dtype} among those to sort"
    key = g.op("Where", g.op("IsNaN", x), np.inf, numbers)
    return g.require(key, ~(has_most & has_below), expects)


def _first(
    g: GraphBuilder, x: Tensor, count: Number, axis: int, largest: bool
) -> tuple[Tensor, Tensor]:
    """The first entries in sorted order, and their positions. NaN is larger than any number."""
    if x.rank == 0:
        return x, g.constant(0)
    axis, key = positive_axis(axis, x.rank), x
    if count == 0:
        nothing = cut(g, x, axis, 0, 0)
        return nothing, g.cast(nothing, "int64")
    if x.is_float:
        key = _with_nan_last(g, g.cast(x, "float64" if x.dtype == "float64" else "float32"), axis)
    expects = f"{named(g, 'a tensor', x)} with at least k entries on axis {axis}"
    values, positions = g.ops(
        "TopK", 2, key, g.sizes([count]), axis=axis, largest=largest, expects=expects
    )
    shape = [*x.shape[:axis], *as_shape([count]), *x.shape[axis + 1 :]]
    positions.set_shape(shape)
    if x.is_float:
        values = g.op("GatherElements", x, positions, axis=axis)
    return values.set_shape(shape), positions


@lowers("topk", limits=f"always sorted; {_TIES}", ignore=["sorted"])
def topk(
    g: GraphBuilder, x: Tensor, k: int | Tensor = 1, *, axis: int = -1, largest: bool = True
) -> tuple[Tensor, Tensor]:
    return _first(g, x, k, axis, largest)


@lowers("argsort", limits=f"without `stable`, {_TIES}", ignore=["stable"])
def argsort(
    g: GraphBuilder, x: Tensor, *, axis: int = -1, descending: bool = False
) -> tuple[Tensor, Tensor]:
    return _first(g, x, size_of(g, x, axis) if x.rank else 1, axis, descending)


@lowers("kthvalue", limits=_TIES)
def kthvalue(
    g: GraphBuilder, x: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False
) -> tuple[Tensor, ...]:
    last = [k - 1] if keepdim else k - 1
    results = _first(g, x, k, axis, largest=False)
    return tuple(g.op("Gather", each, last, axis=axis) if x.rank else each for each in results)


@lowers(
    "mode", limits="the index is that of the last of the equal entries; Paddle leaves that open"
)
def mode(
    g: GraphBuilder, x: Tensor, *, axis: int = -1, keepdim: bool = False
) -> tuple[Tensor, ...]:
    """Of several values that are as frequent, Paddle picks the smallest."""
    values, positions = argsort(g, x, axis=axis)
    if x.rank == 0:
        return values, positions
    axis = positive_axis(axis, x.rank)
    runs = g.op("CumSum", g.cast(_starts_a_run(g, values, axis), "int64"), axis) - 1
    zeros, ones = (g.full(g.shape(x), number, "int64") for number in (0, 1))
    lengths = g.op("ScatterElements", zeros, runs, ones, axis=axis, reduction="add")
    longest = g.op("ArgMax", lengths, axis=axis)
    last = g.op("GatherElements", g.op("CumSum", lengths, axis), longest, axis=axis) - 1
    results = (g.op("GatherElements", each, last, axis=axis) for each in (values, positions))
    return tuple(each if keepdim else g.op("Squeeze", each, [axis]) for each in results)


def _starts_a_run(g: GraphBuilder, x: Tensor, axis: int) -> Tensor:
    differs = ~g.op("Equal", cut(g, x, axis, 1), cut(g, x, axis, 0, -1))
    first = g.full(g.shape(cut(g, x, axis, 0, 1)), True, "bool")
    return g.op("Concat", first, differs, axis=axis).set_shape(x.shape)


@lowers("nonzero")
def nonzero(g: GraphBuilder, condition: Tensor) -> Tensor:
    mask = g.cast(condition, "bool")
    found = g.op("Transpose", g.op("NonZero", mask if mask.rank else flat(g, mask)), perm=[1, 0])
    found.set_shape([DYNAMIC, max(mask.rank, 1)])
    return found if mask.rank else cut(g, found, 1, 0, 0)


@lowers("searchsorted")
def searchsorted(
    g: GraphBuilder,
    sequence: Tensor,
    values: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
) -> Tensor:
    """A binary search for all values at once."""
    common = _common_dtype(sequence, values)
    wanted = g.cast(values, common)
    size = size_of(g, sequence, -1)
    # A finished search may look one entry past the end.
    spare = g.full([g.shape(sequence, end=-1), 1], 0, common)
    padded = g.op("Concat", g.cast(sequence, common), spare, axis=-1)

    def halve(low: Tensor, high: Tensor) -> list[Tensor]:
        middle = (low + high) / 2
        entry = g.op("Gather" if sequence.rank == 1 else "GatherElements", padded, middle, axis=-1)
        is_above = (~(wanted < entry) if right else entry < wanted) & (low < high)
        return [g.op("Where", is_above, middle + 1, low), g.op("Where", is_above, high, middle)]

    bounds = [g.op("Expand", as_tensor(g, end), g.shape(values)) for end in (0, size)]
    if isinstance(size, int):
        for _ in range(size.bit_length()):
            bounds = halve(*bounds)
    else:
        bits = g.op("ReduceSum", g.cast(size >= 2 ** np.arange(62), "int64"), keepdims=0)
        bounds = g.loop(bits, bounds, lambda _, low, high: halve(low, high))
    found = bounds[0]
    if values.is_float:  # Paddle puts even minus infinity last.
        found = g.op("Where", g.op("IsNaN", values - values), size, found)
    return g.cast(found, "int32" if out_int32 else "int64")


def _common_dtype(x: Tensor, y: Tensor) -> DType:
    """As C++ compares them: a float wins over any integer."""
    floats = [each.dtype for each in (x, y) if each.is_float]
    return max(floats or [x.dtype, y.dtype], key=lambda dtype: dtype.itemsize)


@lowers("unique", limits="no NaN, which Paddle does not order")
def unique(
    g: GraphBuilder,
    x: Tensor,
    *,
    axis: Sequence[int] = (),
    dtype: DType | None = None,
    is_sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Tensor, ...]:
    """Gives the values, their first positions, the inverse and the counts."""
    chosen = positive_axis(axis[0], x.rank) if axis else None
    source = x if axis else flat(g, x)
    if x.is_float:
        expects = f"no NaN among the {named(g, 'values', x)} for unique"
        source = g.require(source, ~g.op("IsNaN", source), expects)
    values, *others = g.ops("Unique", 4, source, axis=chosen, sorted=is_sorted)
    values.set_shape([DYNAMIC if n == (chosen or 0) else m for n, m in enumerate(source.shape)])
    return values, *(g.cast(each.set_shape([DYNAMIC]), dtype or "int64") for each in others)


@lowers("unique_consecutive", ignore=["return_inverse", "return_counts"])
def unique_consecutive(
    g: GraphBuilder, x: Tensor, *, axis: Sequence[int] = (), dtype: DType | None = None
) -> tuple[Tensor, ...]:
    """Gives the values, the inverse and the counts."""
    x = x if axis else flat(g, x)
    chosen = positive_axis(axis[0], x.rank) if axis else 0
    starts = _starts_a_run(g, x, chosen)
    if others := [each for each in range(x.rank) if each != chosen]:
        starts = g.op("ReduceSum", g.cast(starts, "int32"), others, keepdims=0) > 0
    firsts = flat(g, nonzero(g, starts))
    ends = cut(g, g.op("Concat", firsts, g.shape(starts), axis=0), 0, 1)
    inverse = g.op("CumSum", g.cast(starts, "int64"), 0) - 1
    kind = dtype if dtype is not None and dtype.kind == "i" else "int64"
    return (
        g.op("Gather", x, firsts, axis=chosen),
        g.cast(inverse, kind),
        g.cast(ends - firsts, kind),
    )
