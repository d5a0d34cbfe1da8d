"""Reducing rows by group: over segments, and along the edges of a graph."""

from jitserve_engines.compiler.lowering.checks import named, not_negative
from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.ops.gathering import gather
from jitserve_engines.compiler.lowering.placing import combine, reduction_named, spread
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import Number, cut, sizes_of, with_axes
from jitserve_engines.graph import GraphBuilder, Tensor


def _pool(g: GraphBuilder, values: Tensor, groups: Tensor, count: Number, reduction: str) -> Tensor:
    """Reduce the rows of each group. A group without rows is zero."""
    zeros = g.full([count, *sizes_of(g, values)[1:]], 0, values.dtype)
    indices = spread(g, not_negative(g, groups), values)
    return combine(g, zeros, indices, values, 0, reduction_named(reduction), include_self=False)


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
