"""Ops that write entries at computed positions.

All of them use ScatterElements, which applies repeated indices in order, as Paddle does on a CPU.
onnxruntime spreads ScatterND's rows over threads, so there repeated indices would race.
"""

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.ops.gathering import allowed, gather, not_negative, within
from jitserve_engines.compiler.lowering.ops.joining import broadcast_tensors, stack
from jitserve_engines.compiler.lowering.ops.sorting import nonzero
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import (
    Number,
    along,
    cut,
    flat,
    positive_axis,
    product,
    size_of,
    sizes_of,
    with_axes,
)
from jitserve_engines.graph import GraphBuilder, Tensor

_REDUCTIONS = {
    **{"assign": "none", "add": "add", "sum": "add", "mean": "mean"},
    **{"mul": "mul", "multiply": "mul", "amax": "max", "max": "max", "amin": "min", "min": "min"},
}


def _reduction(name: str) -> str:
    if name.lower() not in _REDUCTIONS:
        raise Refusal(f"reduction '{name}' is not supported")
    return _REDUCTIONS[name.lower()]


def _put(
    g: GraphBuilder, x: Tensor, indices: Tensor, values: Tensor, axis: int, reduction: str
) -> Tensor:
    if reduction != "none" and x.is_float and x.dtype.itemsize == 2:  # No kernel reduces these.
        wide = _put(g, g.cast(x, "float32"), indices, g.cast(values, "float32"), axis, reduction)
        return g.cast(wide, x.dtype)
    operands, expects = (x, indices, g.cast(values, x.dtype)), within(g, indices, x.shape[axis])
    return g.op("ScatterElements", *operands, axis=axis, reduction=reduction, expects=expects)


def _combine(
    g: GraphBuilder,
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    axis: int,
    reduction: str,
    include_self: bool = True,
) -> Tensor:
    """Without `include_self`, an entry that is written to forgets what it held."""
    if reduction == "mean":
        total = _combine(g, x, indices, values, axis, "add", include_self)
        return total / _counts(g, x, indices, axis, int(include_self))
    if not include_self and reduction != "none":
        neutral = {"add": 0, "mul": 1}.get(reduction)
        start = values if neutral is None else g.full(g.shape(indices), neutral, x.dtype)
        x = _put(g, x, indices, start, axis, "none")
    return _put(g, x, indices, values, axis, reduction)


def _counts(g: GraphBuilder, x: Tensor, indices: Tensor, axis: int, start: int = 0) -> Tensor:
    """How many values each entry is the mean of: at least 1."""
    counts, ones = g.full(g.shape(x), start, "int32"), g.full(g.shape(indices), 1, "int32")
    return g.cast(g.op("Max", _put(g, counts, indices, ones, axis, "add"), 1), x.dtype)


def _spread(g: GraphBuilder, index: Tensor, values: Tensor, axis: int = 0) -> Tensor:
    """One index for each slice of `values` becomes one for each entry."""
    expects = f"as many {named(g, 'indices', index)} as there are values for them"
    index = g.op("Reshape", index, g.shape(values, axis, axis + 1), allowzero=1, expects=expects)
    return g.op("Expand", along(g, index, axis, values.rank), g.shape(values))


def _shaped(g: GraphBuilder, values: Tensor, sizes: list[Number]) -> Tensor:
    expects = f"{named(g, 'values', values)} whose shape fits the entries that they update"
    return g.op("Reshape", values, g.sizes(sizes), allowzero=1, expects=expects)


def put_at(g: GraphBuilder, x: Tensor, index: Tensor, values: Tensor, reduction: str) -> Tensor:
    """The last axis of `index` holds positions on the first axes of `x`."""
    depth, sizes = index.static_size(-1), sizes_of(g, x)
    rows, count = product(sizes[:depth]), product(sizes_of(g, index)[:-1])
    if depth > 1:  # Looking the rows up checks each coordinate, and resolves negative ones.
        numbers = g.reshape(g.op("Range", 0, rows, 1), sizes[:depth])
        index = g.op("GatherND", numbers, g.cast(index, "int64"), expects=within(g, index))
    elif depth == 0:
        index = g.full([count], 0, "int64")
    values = _shaped(g, values, [count, *sizes[depth:]])
    table = x if depth == 1 else g.reshape(x, [rows, *sizes[depth:]])
    table = _put(g, table, _spread(g, index, values), values, 0, reduction)
    return table if depth == 1 else g.reshape(table, g.shape(x))


@moves("scatter_nd_add", data=("x", "updates"))
def scatter_nd_add(
    g: GraphBuilder, x: Tensor, index: Tensor, updates: Tensor, *, from_end: bool = True
) -> Tensor:
    return put_at(g, x, allowed(g, index, from_end), updates, "add")


@moves("scatter", data=("x", "updates"))
def scatter(
    g: GraphBuilder,
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    *,
    overwrite: bool = True,
    from_end: bool = True,
) -> Tensor:
    index = allowed(g, index, from_end)
    count = size_of(g, flat(g, index), 0)
    used = cut(g, updates, 0, 0, count) if index.rank else updates
    values = _shaped(g, used, [count, *sizes_of(g, x)[1:]])
    reduction = "none" if overwrite else "add"
    return _combine(g, x, _spread(g, index, values), values, 0, reduction, include_self=False)


@moves("index_add", data=("x", "values"))
def index_add(
    g: GraphBuilder,
    x: Tensor,
    index: Tensor,
    values: Tensor,
    *,
    axis: int = 0,
    from_end: bool = True,
) -> Tensor:
    axis, index = positive_axis(axis, x.rank), allowed(g, index, from_end)
    sizes = sizes_of(g, x)
    sizes[axis] = size_of(g, flat(g, index), 0)
    values = _shaped(g, values, sizes)
    return _put(g, x, _spread(g, index, values, axis), values, axis, "add")


@moves("index_put", data=("x", "values"))
def index_put(
    g: GraphBuilder, x: Tensor, indices: list[Tensor], values: Tensor, *, accumulate: bool = False
) -> Tensor:
    is_one_value = values.rank <= x.rank and all(size == 1 for size in values.shape)
    if len(indices) == 1 and indices[0].dtype == bool and is_one_value and not accumulate:
        mask = _shaped(g, indices[0], sizes_of(g, x)[: indices[0].rank])
        return masked_fill(g, x, with_axes(g, mask, range(mask.rank, x.rank)), g.scalar(values))
    coordinates: list[Tensor] = []
    for index in indices:
        if index.dtype == bool:
            found = nonzero(g, index)
            coordinates += [g.op("Gather", found, n, axis=1) for n in range(found.shape[1])]
        else:
            coordinates.append(g.cast(index, "int64"))
    index = stack(g, broadcast_tensors(g, coordinates), axis=-1)
    sizes = g.sizes([g.shape(index, end=-1), g.shape(x, len(coordinates))])
    expects = f"{named(g, 'values', values)} that broadcast to the entries that they replace"
    values = g.op("Expand", values, sizes, expects=expects)
    return put_at(g, x, index, values, "add" if accumulate else "none")


@moves("masked_fill", data=("x", "value"))
def masked_fill(g: GraphBuilder, x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return g.op("Where", g.cast(mask, "bool"), g.cast(value, x.dtype), x)


@lowers("put_along_axis")
def put_along_axis(
    g: GraphBuilder,
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    floor_mean: bool = True,
    from_end: bool = True,
) -> Tensor:
    """The mean of integers is rounded down, or without `floor_mean` toward zero."""
    indices = allowed(g, indices, from_end)
    axis, shape = positive_axis(axis, x.rank), g.shape(indices)
    if values.rank == indices.rank:  # It may be larger than the indices.
        values = g.op("Slice", values, [0] * values.rank, shape, list(range(values.rank)))
    values = g.op("Expand", values, shape)
    if reduce == "mean" and floor_mean and not x.is_float:
        total = _combine(g, x, indices, values, axis, "add", include_self)
        counts = _counts(g, x, indices, axis, int(include_self))
        return (total - g.op("Mod", total, counts)) / counts
    return _combine(g, x, indices, values, axis, _reduction(reduce), include_self)


def _pool(g: GraphBuilder, values: Tensor, groups: Tensor, count: Number, reduction: str) -> Tensor:
    """Reduce the rows of each group. A group without rows is zero."""
    zeros = g.full([count, *sizes_of(g, values)[1:]], 0, values.dtype)
    indices = _spread(g, not_negative(g, groups), values)
    return _combine(g, zeros, indices, values, 0, _reduction(reduction), include_self=False)


@lowers("segment_pool")
def segment_pool(g: GraphBuilder, x: Tensor, ids: Tensor, *, pooltype: str = "SUM") -> Tensor:
    ids = g.sizes(ids)
    padded = g.op("Concat", [-1], ids, axis=0)
    expects = f"{named(g, 'segment ids', ids)} in rising order"
    ids = g.require(ids, ids >= cut(g, padded, 0, 0, -1), expects)
    return _pool(g, x, ids, g.op("Gather", padded, -1) + 1, pooltype)


def _receivers(g: GraphBuilder, x: Tensor, out_size: Tensor | None) -> Tensor:
    size = g.constant(0) if out_size is None else g.scalar(out_size)
    return g.op("Where", size > 0, size, g.size(x, 0))


def _message(g: GraphBuilder, x: Tensor, y: Tensor, operation: str) -> Tensor:
    """Rows pair up, and the rest of their shapes broadcast."""
    if operation not in ("ADD", "MUL"):
        raise Refusal(f"message_op '{operation}' is not supported")
    x, y = (with_axes(g, a, range(1, 1 + b.rank - a.rank)) for a, b in ((x, y), (y, x)))
    return x + y if operation == "ADD" else x * y


def _rows(g: GraphBuilder, x: Tensor, index: Tensor) -> Tensor:
    return gather(g, x, not_negative(g, index))


@lowers("send_u_recv")
def send_u_recv(
    g: GraphBuilder,
    x: Tensor,
    sources: Tensor,
    targets: Tensor,
    out_size: IntArray | None = None,
    *,
    reduce_op: str = "SUM",
) -> Tensor:
    return _pool(g, _rows(g, x, sources), targets, _receivers(g, x, out_size), reduce_op)


@lowers("send_ue_recv")
def send_ue_recv(
    g: GraphBuilder,
    x: Tensor,
    y: Tensor,
    sources: Tensor,
    targets: Tensor,
    out_size: IntArray | None = None,
    *,
    message_op: str = "ADD",
    reduce_op: str = "SUM",
) -> Tensor:
    messages = _message(g, _rows(g, x, sources), y, message_op)
    return _pool(g, messages, targets, _receivers(g, x, out_size), reduce_op)


@lowers("send_uv")
def send_uv(
    g: GraphBuilder,
    x: Tensor,
    y: Tensor,
    sources: Tensor,
    targets: Tensor,
    *,
    message_op: str = "ADD",
) -> Tensor:
    return _message(g, _rows(g, x, sources), _rows(g, y, targets), message_op)
