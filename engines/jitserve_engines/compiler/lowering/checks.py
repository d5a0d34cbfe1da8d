"""Checks that run with a call, and the words that tell the caller which inputs failed them."""

from jitserve_engines.graph import GraphBuilder, Tensor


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
