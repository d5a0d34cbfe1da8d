"""Ops that join tensors, split them or repeat their entries."""

from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import (
    Number,
    along,
    as_shape,
    cut,
    flat,
    numbers_in,
    positive_axis,
    size_of,
    with_axes,
)
from jitserve_engines.compiler.lowering.varying_axis import VaryingAxis
from jitserve_engines.formats.program import Variable
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.graph.folding import entries_of
from jitserve_engines.tensors.signature import DYNAMIC

_MOVING = ("Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


@moves("concat")
def concat(g: GraphBuilder, x: list[Tensor], axis: int | Tensor = 0) -> Tensor:
    # Paddle skips empty parts, whatever their shape. What was [1] before 2.5 may now be 0-d.
    parts = [part for part in x if 0 not in (part.known_shape or ())] or x
    parts = [flat(g, part) if part.known_shape == () else part for part in parts]
    if isinstance(axis, Tensor):
        view = VaryingAxis(g, parts[0], axis)
        return view.unfold(concat(g, [view.fold(part) for part in parts], 1))
    return parts[0] if len(parts) == 1 else g.op("Concat", *parts, axis=axis)


@moves("stack")
def stack(g: GraphBuilder, x: list[Tensor], *, axis: int = 0) -> Tensor:
    if {part.known_shape for part in x} == {(), (1,)}:
        x = [flat(g, part) for part in x]
    parts = [with_axes(g, part, [axis]) for part in x]
    return parts[0] if len(parts) == 1 else g.op("Concat", *parts, axis=axis)


@moves("split")
def split(g: GraphBuilder, x: Tensor, sections: IntArray, axis: int | Tensor = 0) -> list[Tensor]:
    if isinstance(axis, Tensor):
        view = VaryingAxis(g, x, axis)
        return [view.unfold(part) for part in split(g, view.fold(x), sections, 1)]
    axis = positive_axis(axis, x.rank)
    sizes = numbers_in(g, sections)
    if -1 in sizes:
        sizes[sizes.index(-1)] = size_of(g, x, axis) - sum(size for size in sizes if size != -1)
    elif sections.constant is None:  # One of them may turn out to be -1.
        rest = g.op("ReduceSum", sections, keepdims=0) * -1 + size_of(g, x, axis) - 1
        sizes = [n if isinstance(n, int) else g.op("Where", n < 0, rest, n) for n in sizes]
    return _split(g, x, sizes, axis, "is the sum of the sections that the layer splits it into")


@moves("split_with_num")
def split_with_num(g: GraphBuilder, x: Tensor, axis: int | Tensor = 0, *, num: int) -> list[Tensor]:
    if isinstance(axis, Tensor):
        view = VaryingAxis(g, x, axis)
        return [view.unfold(part) for part in split_with_num(g, view.fold(x), 1, num=num)]
    axis = positive_axis(axis, x.rank)
    size = size_of(g, x, axis)
    each = size // num if isinstance(size, int) else size / num
    return _split(g, x, [each] * num, axis, f"is a multiple of {num}")


def _split(
    g: GraphBuilder, x: Tensor, sizes: Sequence[Number], axis: int, condition: str
) -> list[Tensor]:
    known = as_shape(sizes)
    if entries_of(x) is not None and DYNAMIC not in known and sum(known) == x.shape[axis]:
        # Unlike a Split, slices keep the known entries of a shape known.
        return [cut(g, x, axis, sum(known[:n]), sum(known[: n + 1])) for n in range(len(known))]
    expects = f"a tensor whose size on axis {axis} {condition}"
    parts = g.ops("Split", len(sizes), x, g.sizes(sizes), axis=axis, expects=expects)
    return [
        part.set_shape([*x.shape[:axis], size, *x.shape[axis + 1 :]])
        for part, size in zip(parts, known, strict=True)
    ]


@moves("unbind", "unstack", ignore=["num"])
def unbind(
    g: GraphBuilder, x: Tensor, *, axis: int = 0, declared: Sequence[tuple[Variable, ...]]
) -> list[Tensor]:
    count = len(declared[0])
    parts = _split(g, x, [1] * count, positive_axis(axis, x.rank), f"is {count}")
    return [g.op("Squeeze", part, [axis]) for part in parts]


@lowers("partial_concat")
def partial_concat(
    g: GraphBuilder, x: list[Tensor], *, start_index: int = 0, length: int = -1
) -> Tensor:
    return concat(g, [_columns(g, part, start_index, length) for part in x], 1)


@lowers("partial_sum")
def partial_sum(
    g: GraphBuilder, x: list[Tensor], *, start_index: int = 0, length: int = -1
) -> Tensor:
    first, *others = (_columns(g, part, start_index, length) for part in x)
    return sum(others, first)


def _columns(g: GraphBuilder, x: Tensor, start: int, length: int) -> Tensor:
    rest = cut(g, x, 1, start)
    return rest if length < 0 else cut(g, rest, 1, 0, length)


@moves("tile")
def tile(g: GraphBuilder, x: Tensor, repeat_times: IntArray) -> Tensor:
    times = numbers_in(g, repeat_times)
    x = with_axes(g, x, range(len(times) - x.rank))
    padded = [*[1] * (x.rank - len(times)), *times]
    if all(count == 1 for count in padded):
        return x
    pairs = zip(x.shape, as_shape(padded), strict=True)
    shape = [DYNAMIC if DYNAMIC in pair else pair[0] * pair[1] for pair in pairs]
    return g.op("Tile", x, repeat_times if times == padded else g.sizes(padded)).set_shape(shape)


@moves("expand")
def expand(g: GraphBuilder, x: Tensor, shape: IntArray) -> Tensor:
    """Paddle keeps an axis for -1, and ONNX for 1."""
    if (entries := entries_of(shape)) is None:
        return g.op("Expand", x, g.op("Abs", shape))
    are_sizes = _varies_only_by_sizes(shape.value)
    if -1 in entries.tolist() or not are_sizes:
        sizes = [
            abs(size) if isinstance(size, int) else size if are_sizes else g.op("Abs", size)
            for size in numbers_in(g, shape)
        ]
        shape = g.sizes(sizes)
    return g.op("Expand", x, shape)


def _varies_only_by_sizes(value: ir.Value | None) -> bool:
    """Whether the entries that are not constant were read from shapes, and so are not -1."""
    if value is None or (node := value.producer()) is None:
        return value is not None and value.const_value is not None
    if node.op_type not in _MOVING:
        return node.op_type == "Shape"
    if node.op_type == "Concat":
        return all(map(_varies_only_by_sizes, node.inputs))
    moved, *options = node.inputs
    is_fixed = all(each is None or each.const_value is not None for each in options)
    return is_fixed and _varies_only_by_sizes(moved)


@moves("expand_as")
def expand_as(
    g: GraphBuilder, x: Tensor, y: Tensor | None = None, *, target_shape: Sequence[int] = ()
) -> Tensor:
    if y is not None:
        return g.op("Expand", x, g.shape(y))
    if DYNAMIC in target_shape:
        raise Refusal(f"the file does not say what the -1 in {list(target_shape)} stands for")
    return g.op("Expand", x, g.sizes(target_shape))


@moves("broadcast_tensors")
def broadcast_tensors(g: GraphBuilder, x: list[Tensor]) -> list[Tensor]:
    first = x[0]
    for other in x[1:]:
        first = g.op("Expand", first, g.shape(other))
    return [first, *(g.op("Expand", other, g.shape(first)) for other in x[1:])]


@moves("meshgrid")
def meshgrid(g: GraphBuilder, x: list[Tensor]) -> list[Tensor]:
    vectors = [flat(g, each) for each in x]
    sizes = g.sizes([size_of(g, vector, 0) for vector in vectors])
    return [g.op("Expand", along(g, each, n, len(x)), sizes) for n, each in enumerate(vectors)]


@moves("repeat_interleave", ignore=["output_size"])
def repeat_interleave(g: GraphBuilder, x: Tensor, *, repeats: int, axis: int = 0) -> Tensor:
    x = x if x.rank else flat(g, x)
    axis = positive_axis(axis, x.rank)
    size = size_of(g, x, axis) * repeats
    result = g.op("Gather", x, g.arange(size) / max(repeats, 1), axis=axis)
    return result.set_shape([*x.shape[:axis], *as_shape([size]), *x.shape[axis + 1 :]])


@moves("repeat_interleave_with_tensor_index", ignore=["output_size"])
def repeat_each(g: GraphBuilder, x: Tensor, repeats: Tensor, *, axis: int = 0) -> Tensor:
    x = x if x.rank else flat(g, x)
    axis = positive_axis(axis, x.rank)
    expects = f"{named(g, 'repeats', repeats)} that are not negative, one for each entry"
    counts = g.op(
        "Reshape", g.sizes(repeats), g.shape(x, axis, axis + 1), allowzero=1, expects=expects
    )
    counts = g.require(counts, counts >= 0, expects)
    ends = g.op("CumSum", counts, 0)
    total = g.op("Gather", g.op("Concat", [0], ends, axis=0), -1)
    # The source moves on by one wherever a run ends, even an empty run.
    ones = g.full(g.shape(ends), 1, "int64")
    steps = g.op("ScatterElements", g.full([total + 1], 0, "int64"), ends, ones, reduction="add")
    return g.op("Gather", x, cut(g, g.op("CumSum", steps, 0), 0, 0, -1), axis=axis)
