"""Ops that read entries at computed positions."""

from jitserve_engines.compiler.lowering.checks import named, not_negative, within
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import flat, positive_axis, size_of, with_axes
from jitserve_engines.compiler.lowering.varying_axis import VaryingAxis
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC, DType


def allowed(g: GraphBuilder, index: Tensor, from_end: bool) -> Tensor:
    """Indices that may be negative only if they count `from_end`."""
    if from_end or (index.constant is not None and (index.constant >= 0).all()):
        return index
    return not_negative(g, index)


@moves("gather")
def gather(
    g: GraphBuilder, x: Tensor, index: Tensor, axis: int | Tensor = 0, *, from_end: bool = True
) -> Tensor:
    index = allowed(g, index, from_end)
    if isinstance(axis, Tensor):
        view = VaryingAxis(g, x, axis)
        return view.unfold(gather(g, view.fold(x), index, 1))
    if index.rank == 2 and index.shape[1] in (1, DYNAMIC):
        index = g.op("Squeeze", index, [1], expects=f"{named(g, 'indices', index)} in one column")
    if index.rank > 1:
        raise Refusal(f"its index must be a vector or one column, not {index}")
    x = x if x.rank else flat(g, x)
    return g.op("Gather", x, index, axis=axis, expects=within(g, index, x.shape[axis]))


@moves("index_select")
def index_select(
    g: GraphBuilder, x: Tensor, index: Tensor, *, axis: int = 0, from_end: bool = True
) -> Tensor:
    return gather(g, x, flat(g, index), axis, from_end=from_end)


@moves("gather_nd")
def gather_nd(g: GraphBuilder, x: Tensor, index: Tensor, *, from_end: bool = True) -> Tensor:
    index = allowed(g, index, from_end)
    if index.shape[-1] == 0:
        return g.op("Expand", x, g.sizes([g.shape(index, end=-1), g.shape(x)]))
    if index.shape[-1] == 1:
        rows = g.op("Squeeze", index, [-1])
        return g.op("Gather", x, rows, expects=within(g, index, x.shape[0]))
    return g.op("GatherND", x, g.cast(index, "int64"), expects=within(g, index))


@moves("take_along_axis")
def take_along_axis(
    g: GraphBuilder, x: Tensor, indices: Tensor, *, axis: int, from_end: bool = True
) -> Tensor:
    indices = allowed(g, indices, from_end)
    if x.rank == 0:
        return g.scalar(take_along_axis(g, flat(g, x), flat(g, indices), axis=0))
    axis = positive_axis(axis, x.rank)
    return g.op("GatherElements", x, indices, axis=axis, expects=within(g, indices, x.shape[axis]))


@moves("index_sample")
def index_sample(g: GraphBuilder, x: Tensor, index: Tensor) -> Tensor:
    expects = within(g, index, x.shape[1])
    return g.op("GatherElements", x, not_negative(g, index), axis=1, expects=expects)


@moves("masked_select")
def masked_select(g: GraphBuilder, x: Tensor, mask: Tensor) -> Tensor:
    x = g.op("Expand", x, g.shape(mask))
    mask = g.op("Expand", g.cast(mask, "bool"), g.shape(x))
    return g.op("Compress", flat(g, x), flat(g, mask), axis=0)


@moves("multiplex")
def multiplex(g: GraphBuilder, x: list[Tensor], index: Tensor) -> Tensor:
    choices = g.op("Concat", *(with_axes(g, each, [1]) for each in x), axis=1)
    chosen = not_negative(g, g.sizes(index))
    pairs = [with_axes(g, each, [1]) for each in (g.arange(size_of(g, chosen, 0)), chosen)]
    return g.op(
        "GatherND", choices, g.op("Concat", *pairs, axis=1), expects=within(g, index, len(x))
    )


@lowers("one_hot")
def one_hot(
    g: GraphBuilder,
    x: Tensor,
    num_classes: int | Tensor,
    *,
    dtype: DType | None = None,
    allow_out_of_range: bool = False,
) -> Tensor:
    ids, classes = g.cast(x, "int64"), g.arange(num_classes)
    if not allow_out_of_range:
        expects = within(g, x, classes.shape[0])
        ids = g.op("Gather", classes, not_negative(g, ids), expects=expects)
    return g.cast(g.op("Equal", with_axes(g, ids, [-1]), classes), dtype or "float32")


@lowers("sequence_mask")
def sequence_mask(
    g: GraphBuilder, x: Tensor, max_len: int | Tensor = -1, *, out_dtype: DType | None = None
) -> Tensor:
    """A negative `max_len` stands for the largest length."""
    if not isinstance(max_len, int) or max_len < 0:
        lengths = g.op("Concat", [0], flat(g, g.cast(x, "int32")), axis=0)
        longest = g.op("ReduceMax", lengths, keepdims=0)
        given = g.scalar(g.cast(max_len, "int32")) if isinstance(max_len, Tensor) else None
        max_len = longest if given is None else g.op("Where", given < 0, longest, given)
    mask = g.cast(g.arange(max_len), x.dtype) < with_axes(g, x, [-1])
    return g.cast(mask, out_dtype or "int64")


@lowers("shard_index")
def shard_index(
    g: GraphBuilder,
    x: Tensor,
    *,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
) -> Tensor:
    x = g.require(x, (x >= 0) & (x < index_num), within(g, x, index_num))
    size = -(-index_num // nshards)
    return g.op("Where", g.op("Equal", x / size, shard_id), x - shard_id * size, ignore_value)
