"""Ops that read or change a tensor's shape."""

import math
from collections.abc import Sequence

from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.graph.folding import entries_of
from jitserve_engines.lowering.moving import moves
from jitserve_engines.lowering.operands import Complex, IntArray
from jitserve_engines.lowering.registry import Refusal, lowers
from jitserve_engines.lowering.sizes import (
    as_shape,
    flat,
    named,
    permute,
    positive_axis,
    product,
    sizes_of,
    with_axes,
)
from jitserve_engines.program import Variable
from jitserve_engines.signature import DYNAMIC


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
def reshape(g: GraphBuilder, x: Tensor, shape: IntArray) -> Tensor:
    """A size of 0 copies that of the same axis, as in ONNX."""
    entries = entries_of(shape)
    if entries is None or x.known_shape is None:
        return g.op("Reshape", x, shape)
    target = entries.tolist()
    if target == [-1]:
        return flat(g, x)
    if 0 in target[x.rank :] or (0 in x.shape and _copying_fills(x.shape, target)):
        return g.reshape(x, shape)
    result = g.op("Reshape", x, shape, expects=_fits(g, x, target))
    pairs = zip(result.shape, _reshaped(x.shape, target), strict=True)
    return result.set_shape([max(pair) for pair in pairs])


def _fits(g: GraphBuilder, x: Tensor, target: Sequence[int | None]) -> str:
    if DYNAMIC not in x.shape:
        return ""
    sizes = ", ".join("?" if size in (None, 0, -1) else str(size) for size in target)
    return f"sizes that the layer can reshape to [{sizes}]"


def _copying_fills(source: Sequence[int], target: Sequence[int | None]) -> bool:
    """Whether an empty tensor would stop being empty if the zeros copied sizes."""
    copied = [source[axis] for axis, size in enumerate(target) if size == 0]
    return bool(copied) and -1 not in target and all(size > 0 for size in copied)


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
    if DYNAMIC in after or 0 in x.shape:
        return g.reshape(x, target)
    return g.op("Reshape", x, [0] * first + [merged, *after]).set_shape(as_shape(target))


@moves("flatten2")
def flatten_to_matrix(g: GraphBuilder, x: Tensor, *, axis: int = 1) -> Tensor:
    return g.op("Flatten", x, axis=axis)


@moves("squeeze", limits="a dynamic axis must be 1, or not 1, as when the layer was saved")
def squeeze(
    g: GraphBuilder, x: Tensor, axis: list[int] | None = None, *, declared: Sequence[Variable] = ()
) -> Tensor:
    """Paddle leaves an axis alone unless its size is 1, but a graph's ranks are fixed."""
    if x.rank == 0:
        return x
    axes = sorted({positive_axis(each, x.rank) for each in axis or range(x.rank)})
    ones = [each for each in axes if x.shape[each] == 1]
    unsure = [each for each in axes if x.shape[each] == DYNAMIC]
    if not unsure:
        return g.op("Squeeze", x, ones) if ones else x
    saved = declared[0].shape if declared else None
    lowest, highest = x.rank - len(ones) - len(unsure), x.rank - len(ones)
    if saved is None or (axis and saved == (1,) and lowest == 0):  # Before 2.5, 0-d was [1].
        rank = lowest if axis else highest
    else:
        rank = min(max(len(saved), lowest), highest)
    expects = (
        f"{named(g, 'a tensor', x)} with a size of 1 on {highest - rank} of the axes {unsure}, "
        "because the layer squeezes them"
    )
    if rank == lowest:
        return g.op("Squeeze", x, sorted(ones + unsure), expects=expects)
    sizes = g.shape(x)
    dropped = g.op("Equal", sizes, 1) & [each in axes for each in range(x.rank)]
    kept = g.op("Reshape", g.op("Compress", sizes, ~dropped, axis=0), [rank], expects=expects)
    result = g.reshape(x, kept)
    if rank == highest:
        result.set_shape([size for each, size in enumerate(x.shape) if each not in ones])
    return result


@moves("unsqueeze")
def unsqueeze(g: GraphBuilder, x: Tensor, axis: list[int]) -> Tensor:
    """Paddle inserts the axes one after another."""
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
