"""Ops that write entries at computed positions."""

from jitserve_engines.compiler.lowering.checks import named, within
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.ops.gathering import allowed
from jitserve_engines.compiler.lowering.ops.joining import broadcast_tensors, stack
from jitserve_engines.compiler.lowering.ops.sorting import nonzero
from jitserve_engines.compiler.lowering.placing import (
    combine,
    counts_at,
    put,
    reduction_named,
    spread,
)
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.sizes import (
    Number,
    cut,
    flat,
    positive_axis,
    product,
    size_of,
    sizes_of,
    with_axes,
)
from jitserve_engines.graph import GraphBuilder, Tensor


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
    table = put(g, table, spread(g, index, values), values, 0, reduction)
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
    return combine(g, x, spread(g, index, values), values, 0, reduction, include_self=False)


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
    return put(g, x, spread(g, index, values, axis), values, axis, "add")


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
        total = combine(g, x, indices, values, axis, "add", include_self)
        counts = counts_at(g, x, indices, axis, int(include_self))
        return (total - g.op("Mod", total, counts)) / counts
    return combine(g, x, indices, values, axis, reduction_named(reduce), include_self)
