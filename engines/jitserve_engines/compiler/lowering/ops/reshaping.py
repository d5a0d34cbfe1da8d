"""Ops that read or change a tensor's shape."""

import math
from collections.abc import Sequence

from jitserve_engines.compiler.lowering.checks import checked_axes
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.operands import Complex, IntArray
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import (
    as_shape,
    cut,
    flat,
    permute,
    positive_axis,
    product,
    sizes_of,
    with_axes,
)
from jitserve_engines.formats.program import Variable
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.graph.folding import entries_of
from jitserve_engines.tensors.signature import DYNAMIC

_SELECTIONS = ("Compress", "If", "Loop", "NonMaxSuppression", "NonZero")
_SELECTED = "jitserve.follows_a_selection"


@lowers("shape64")
def shape64(g: GraphBuilder, x: Tensor | Complex) -> Tensor:
    return g.shape(x.real if isinstance(x, Complex) else x)


@lowers("shape")
def shape32(g: GraphBuilder, x: Tensor | Complex) -> Tensor:
    return g.cast(shape64(g, x), "int32")


@lowers("numel")
def numel(g: GraphBuilder, x: Tensor | Complex) -> Tensor:
    return g.op("Size", x.real if isinstance(x, Complex) else x)


@moves("reshape")
def reshape(g: GraphBuilder, x: Tensor, shape: IntArray, *, zeros_copy: bool = False) -> Tensor:
    """A size of 0 copies that of the same axis. Since Paddle 3, not that of an empty tensor."""
    entries = entries_of(shape)
    if entries is None or x.known_shape is None:
        return g.op("Reshape", x, shape)
    target = entries.tolist()
    if target == [-1]:
        return flat(g, x)
    if 0 in target[x.rank :]:
        return g.reshape(x, shape)
    known = _reshaped(x.shape, target)
    if not zeros_copy and (0 in target or None in target) and _may_be_empty(x):
        sizes = _sizes_if_maybe_empty(g, x, shape)
        known = [DYNAMIC if size == 0 else n for size, n in zip(target, known, strict=True)]
        return g.reshape(x, sizes).set_shape([DYNAMIC] * len(known) if 0 in x.shape else known)
    if 0 in target and -1 in target and known[target.index(-1)] > 0:
        # Spelled out, it also holds for an empty batch.
        shape = g.sizes([known[n] if size == -1 else size for n, size in enumerate(target)])
    sizes_text = ", ".join("?" if size in (None, 0, -1) else str(size) for size in target)
    result = g.op("Reshape", x, shape, expects=f"sizes that can be reshaped to [{sizes_text}]")
    return result.set_shape([max(pair) for pair in zip(result.shape, known, strict=True)])


def _may_be_empty(x: Tensor) -> bool:
    """Whether its size depends on a selection, such as that of the boxes above a score."""
    if DYNAMIC not in x.shape or 0 in x.shape:
        return 0 in x.shape
    pending = [x.value]
    while pending:  # Each value keeps its answer, so a graph is walked once.
        node = pending[-1].producer()
        inputs = [] if node is None else [each for each in node.inputs if each is not None]
        if unknown := [each for each in inputs if _SELECTED not in each.meta]:
            pending += unknown
            continue
        selects = node is not None and node.op_type in _SELECTIONS
        pending.pop().meta[_SELECTED] = selects or any(each.meta[_SELECTED] for each in inputs)
    return bool(x.value.meta[_SELECTED])


def _sizes_if_maybe_empty(g: GraphBuilder, x: Tensor, shape: Tensor) -> Tensor:
    """Beside an empty axis, -1 stands for what the axes that are not empty leave over."""
    sizes, count = g.shape(x), shape.shape[0]
    own = cut(g, g.sizes([sizes, *[0] * count]), 0, 0, count)
    is_zero = g.op("Equal", shape, 0)
    left, taken = (g.op("ReduceProd", g.op("Where", n > 0, n, 1)) for n in (sizes, shape))
    has_zero = g.op("ReduceSum", g.cast(is_zero, "int64")) > 0
    if_empty = g.op("Where", (shape < 0) & has_zero, left / taken, shape)
    return g.op("Where", g.op("Size", x) > 0, g.op("Where", is_zero, own, shape), if_empty)


def _reshaped(source: Sequence[int], target: Sequence[int | None]) -> list[int]:
    """The sizes that are certain. A copied size cancels out, even if it is dynamic."""
    left = [n for axis, n in enumerate(source) if axis >= len(target) or target[axis] != 0]
    rest = DYNAMIC
    if DYNAMIC not in left and None not in target:
        rest = math.prod(left) // math.prod(size for size in target if size and size > 0)
    return [
        DYNAMIC if size is None else source[axis] if size == 0 else rest if size < 0 else size
        for axis, size in enumerate(target)
    ]


@moves("flatten")
def flatten(g: GraphBuilder, x: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    first, last = positive_axis(start_axis, x.rank), positive_axis(stop_axis, x.rank)
    if first == 0 and last >= x.rank - 1:
        return flat(g, x)
    if first == last:
        return x
    if first == 1 and last == x.rank - 1:
        return g.op("Flatten", x, axis=1)
    sizes = sizes_of(g, x)
    target = [*sizes[:first], product(sizes[first : last + 1]), *sizes[last + 1 :]]
    merged, *after = as_shape(target[first:])
    could_be_empty = merged == DYNAMIC and DYNAMIC in x.shape[:first]  # Then -1 is ambiguous.
    if could_be_empty or DYNAMIC in after or 0 in x.shape:
        return g.reshape(x, target)
    return g.op("Reshape", x, [0] * first + [merged, *after]).set_shape(as_shape(target))


@moves("flatten2")
def flatten_to_matrix(g: GraphBuilder, x: Tensor, *, axis: int = 1) -> Tensor:
    return g.op("Flatten", x, axis=axis)


@moves(
    "squeeze",
    limits="a dynamic axis may have to be 1, or not 1, as the saved rank implies",
)
def squeeze(
    g: GraphBuilder,
    x: Tensor,
    axis: list[int] | IntArray | None = None,
    *,
    declared: Sequence[Variable] = (),
    free_rank: bool = False,
) -> Tensor:
    """Paddle leaves an axis alone unless its size is 1, so the result's rank may vary."""
    if x.rank == 0:
        return x
    if isinstance(axis, Tensor):
        return _squeeze_at_run_time(g, x, axis, free_rank)
    axes = sorted({positive_axis(each, x.rank) for each in axis or range(x.rank)})
    ones = [each for each in axes if x.shape[each] == 1]
    unsure = [each for each in axes if x.shape[each] == DYNAMIC]
    if not unsure:
        return g.op("Squeeze", x, ones) if ones else x
    dropped = g.op("Equal", g.shape(x), 1) & [each in axes for each in range(x.rank)]
    kept = g.op("Compress", g.shape(x), ~dropped, axis=0)
    if free_rank and (not axis or 0 in unsure):  # Other axes are named because they are 1.
        return g.reshape(x, kept)
    saved = declared[0].shape if declared else None
    lowest, highest = x.rank - len(ones) - len(unsure), x.rank - len(ones)
    if saved is None or (axis and saved == (1,) and lowest == 0):  # Before 2.5, 0-d was [1].
        rank = lowest if axis else highest
    else:
        rank = min(max(len(saved), lowest), highest)
    how_many = {lowest: "all", highest: "none"}.get(rank, highest - rank)
    expects = f"a size of 1 on {how_many} of the axes {unsure} of a tensor that the layer squeezes"
    if rank == lowest:
        return g.op("Squeeze", x, sorted(ones + unsure), expects=expects)
    result = g.reshape(x, g.op("Reshape", kept, [rank], expects=expects))
    if rank == highest:
        result.set_shape([size for each, size in enumerate(x.shape) if each not in ones])
    return result


def _squeeze_at_run_time(g: GraphBuilder, x: Tensor, axes: Tensor, free_rank: bool) -> Tensor:
    positions = checked_axes(g, axes, x.rank, "axes to squeeze")
    matches = g.op("Equal", with_axes(g, g.arange(x.rank), [1]), positions)
    is_named = g.op("ReduceSum", g.cast(matches, "int64"), [1], keepdims=0) > 0
    dropped = g.op("Equal", g.shape(x), 1) & (is_named | g.op("Equal", g.op("Size", axes), 0))
    kept = g.op("Compress", g.shape(x), ~dropped, axis=0)
    if not free_rank:
        expects = "a size of 1 on each of the axes that the layer squeezes"
        kept = g.op("Reshape", kept, [x.rank - axes.static_size(0)], allowzero=1, expects=expects)
    return g.reshape(x, kept)


@moves("unsqueeze", limits="a fixed number of axes")
def unsqueeze(g: GraphBuilder, x: Tensor, axis: list[int] | IntArray) -> Tensor:
    """Paddle inserts the axes one after another."""
    if isinstance(axis, Tensor):
        sizes = g.shape(x)
        for n in range(axis.static_size(0)):
            at = checked_axes(g, g.op("Gather", axis, n), x.rank + n + 1, "axes to unsqueeze")
            sizes = g.sizes([cut(g, sizes, 0, 0, at), 1, cut(g, sizes, 0, at)])
        return g.reshape(x, sizes).set_shape([DYNAMIC] * (x.rank + axis.shape[0]))
    is_new = [False] * x.rank
    for each in axis:
        is_new.insert(positive_axis(each, len(is_new) + 1), True)
    return with_axes(g, x, [position for position, new in enumerate(is_new) if new])


@moves("transpose")
def transpose(g: GraphBuilder, x: Tensor, *, perm: Sequence[int]) -> Tensor:
    order = [positive_axis(axis, len(perm)) for axis in perm]
    if sorted(order) != list(range(len(order))):
        raise Refusal(f"{list(perm)} is not an order of axes")
    return permute(g, x, order)
