"""Checks that run with a call, and the words that tell the caller which inputs failed them."""

import numpy as np

from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC


def require_all(g: GraphBuilder, x: Tensor, holds: Tensor, expects: str) -> Tensor:
    """`g.require`, with the condition reduced to one flag first."""
    failures = g.op("ReduceSum", g.cast(~holds, "int64"), keepdims=0)
    return g.require(x, g.op("Equal", failures, 0), expects)


def source_names(g: GraphBuilder, x: Tensor) -> str:
    """The inputs that `x` is computed from, as in "'ids', 'mask'". It may be empty."""
    return ", ".join(f"'{name}'" for name in g.sources(x))


def named(g: GraphBuilder, what: str, x: Tensor) -> str:
    """For messages, as in "indices (from 'ids')"."""
    sources = source_names(g, x)
    return f"{what} (from {sources})" if sources else what


def within(g: GraphBuilder, index: Tensor, size: int = DYNAMIC) -> str:
    """What the caller is told when an index is out of range."""
    limit = "the size of the axis that they index" if size == DYNAMIC else size
    return f"{named(g, 'indices', index)} of at least 0 and below {limit}"


def not_negative(g: GraphBuilder, index: Tensor, count: Tensor | None = None) -> Tensor:
    """Turn negative indices, which ONNX counts from the end, into ones that are out of range.

    Given the `count` of entries, it needs no number that is too large for a back end of 32 bits.
    """
    beyond = np.iinfo(index.dtype).max if count is None else g.cast(count, index.dtype)
    return g.op("Where", index < 0, beyond, index)


def checked_axes(g: GraphBuilder, axes: Tensor, rank: int, what: str) -> Tensor:
    """Axes that are known only at run time, counted from the front."""
    expects = f"{named(g, what, axes)} from {-rank} to {rank - 1}"
    return g.op("Gather", g.arange(rank), axes, expects=expects)
