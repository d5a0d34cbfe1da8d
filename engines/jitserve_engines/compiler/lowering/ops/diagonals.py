"""Ops on the diagonals and triangles of matrices."""

from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.sizes import (
    Number,
    flat,
    permute,
    positive_axis,
    size_of,
    sizes_of,
)
from jitserve_engines.graph import GraphBuilder, Tensor


@moves("tril")
def tril(g: GraphBuilder, x: Tensor, *, diagonal: int = 0) -> Tensor:
    return g.op("Trilu", x, diagonal, upper=0)


@moves("triu")
def triu(g: GraphBuilder, x: Tensor, *, diagonal: int = 0) -> Tensor:
    return g.op("Trilu", x, diagonal, upper=1)


def _matrices_last(rank: int, first: int, second: int) -> list[int]:
    pair = [positive_axis(first, rank), positive_axis(second, rank)]
    return [axis for axis in range(rank) if axis not in pair] + pair


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _positions(g: GraphBuilder, rows: Number, columns: Number, offset: int) -> Tensor:
    """Where a diagonal lies in a flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    height, width = rows - row, columns - column
    if isinstance(height, int) and isinstance(width, int):
        length: Number = max(min(height, width), 0)
    else:
        length = g.op("Min", height, width)
    return g.arange(length) * (columns + 1) + (columns * row + column)


@moves("diagonal")
def diagonal(
    g: GraphBuilder, x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Tensor:
    x = permute(g, x, _matrices_last(x.rank, axis1, axis2))
    *batch, rows, columns = sizes_of(g, x)
    entries = g.reshape(x, [*batch, rows * columns])
    return g.op("Gather", entries, _positions(g, rows, columns, offset), axis=len(batch))


def _with_diagonal(g: GraphBuilder, x: Tensor, values: Tensor, offset: int) -> Tensor:
    """Replace a diagonal of the last two axes."""
    *batch, rows, columns = sizes_of(g, x)
    positions = _positions(g, rows, columns, offset)
    shape = g.sizes([*batch, size_of(g, positions, 0)])
    expects = "as many values as the diagonal has entries"
    values = g.op("Reshape", values, shape, allowzero=1, expects=expects)
    entries = g.reshape(x, [*batch, rows * columns])
    filled = g.op("ScatterElements", entries, g.op("Expand", positions, shape), values, axis=-1)
    return g.reshape(filled, g.shape(x))


def _embed(g: GraphBuilder, x: Tensor, offset: int, padding: float) -> Tensor:
    *batch, length = sizes_of(g, x)
    side = length + abs(offset)
    return _with_diagonal(g, g.full([*batch, side, side], padding, x.dtype), x, offset)


@moves("diag_embed")
def diag_embed(
    g: GraphBuilder, x: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1
) -> Tensor:
    order = _matrices_last(x.rank + 1, dim1, dim2)
    return permute(g, _embed(g, x, offset, 0), _inverse(order))


@lowers("diag")
def diag(g: GraphBuilder, x: Tensor, *, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    if x.rank == 2:
        return diagonal(g, x, offset=offset)
    return _embed(g, flat(g, x), offset, padding_value if x.is_float else int(padding_value))


@moves("fill_diagonal_tensor", data=("x", "y"))
def fill_diagonal_tensor(
    g: GraphBuilder, x: Tensor, y: Tensor, *, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    order = _matrices_last(x.rank, dim1, dim2)
    return permute(g, _with_diagonal(g, permute(g, x, order), y, offset), _inverse(order))


@lowers("fill_diagonal")
def fill_diagonal(
    g: GraphBuilder, x: Tensor, *, value: float = 0.0, offset: int = 0, wrap: bool = False
) -> Tensor:
    """Paddle steps through the flat tensor, and shifts each position within its row."""
    sizes = g.shape(x)
    total, width = g.op("Size", x), g.size(x, 1)
    stride = g.constant(1)
    for axis in range(1, x.rank):
        stride = stride + g.op("ReduceProd", g.shape(x, axis), keepdims=0)
    limit = total if wrap else g.op("Min", total, width * width)
    steps = g.op("Range", 0, limit, stride)
    columns = g.op("Mod", steps, width) + offset
    positions = g.op("Compress", steps + offset, (columns >= 0) & (columns < width), axis=0)
    values = g.full(g.shape(positions), value if x.is_float else int(value), x.dtype)
    return g.reshape(g.op("ScatterElements", flat(g, x), positions, values), sizes)
