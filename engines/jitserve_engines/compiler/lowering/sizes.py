"""Axes and sizes, each a plain number where it is known and an int64 scalar where it is not."""

from collections.abc import Sequence
from typing import TypeAlias

from jitserve_engines.compiler.lowering.registry import Refusal
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.graph.folding import entries_of
from jitserve_engines.tensors.signature import DYNAMIC

Number: TypeAlias = int | Tensor

END = 2**63 - 1
"""As the end of a slice: through the last entry."""


def positive_axis(axis: int, rank: int) -> int:
    """Paddle lets the axis of a 0-d tensor be 0 or -1."""
    count = max(rank, 1)
    if not -count <= axis < count:
        raise Refusal(f"axis {axis} is out of range for {rank} dimensions")
    return axis % count


def size_of(g: GraphBuilder, x: Tensor, axis: int) -> Number:
    return g.size(x, axis) if x.shape[axis] == DYNAMIC else x.shape[axis]


def sizes_of(g: GraphBuilder, x: Tensor) -> list[Number]:
    return [size_of(g, x, axis) for axis in range(x.rank)]


def numbers_in(g: GraphBuilder, vector: Tensor) -> list[Number]:
    """The entries of an int64 vector whose length is fixed."""
    known = entries_of(vector)
    entries = [None] * vector.static_size(0) if known is None else known.tolist()
    return [g.op("Gather", vector, n) if each is None else each for n, each in enumerate(entries)]


def as_tensor(g: GraphBuilder, number: Number) -> Tensor:
    return number if isinstance(number, Tensor) else g.constant(number, "int64")


def as_shape(sizes: Sequence[Number]) -> list[int]:
    return [DYNAMIC if isinstance(size, Tensor) else size for size in sizes]


def product(sizes: Sequence[Number]) -> Number:
    result: Number = 1
    for size in sizes:
        result = size if result == 1 else result * size
    return result


def with_axes(g: GraphBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Insert axes of size 1, at these positions of the result."""
    return g.op("Unsqueeze", x, list(axes)) if axes else x


def along(g: GraphBuilder, vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a vector so that it broadcasts along one axis of a tensor of this rank."""
    return with_axes(g, vector, [other for other in range(rank) if other != axis])


def from_axis(g: GraphBuilder, values: Tensor, axis: int, rank: int) -> Tensor:
    """Unlike `along`, this adds only trailing axes, and `values` may span several axes."""
    return with_axes(g, values, range(values.rank, rank - axis))


def swap_last_axes(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def permute(g: GraphBuilder, x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else g.op("Transpose", x, perm=order)


def cut(g: GraphBuilder, x: Tensor, axis: int, start: Number, end: Number = END) -> Tensor:
    return g.op("Slice", x, g.sizes([start]), g.sizes([end]), [axis])


def flat(g: GraphBuilder, x: Tensor) -> Tensor:
    is_flat = x.known_shape is not None and x.rank == 1
    return x if is_flat else g.op("Reshape", x, [-1])


def with_batch_size(
    g: GraphBuilder, x: Tensor, shape: Sequence[int], source: int, target: int
) -> Tensor:
    """`shape`, with its entry `target` replaced by the size of `x` on axis `source`."""
    sizes: list[Number] = list(shape)
    sizes[target] = g.size(x, source)
    return g.sizes(sizes)
