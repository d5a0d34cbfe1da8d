"""Attention in one op, as Paddle saves it for a GPU. For a CPU it saves matmuls and a softmax."""

from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.lowering.registry import Refusal, lowers


@lowers(
    "flash_attn",
    limits="no dropout in training mode; causal only with as many queries as keys",
    ignore=["return_softmax", "rng_name"],
)
def flash_attn(
    g: GraphBuilder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seed: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> Tensor:
    """The operands are `[batch, steps, heads, features]`. Query heads may share a key head."""
    if dropout and not is_test:
        raise Refusal("it is random in training mode; call eval() on the layer before saving it")
    if mask is not None and not mask.is_float:
        raise Refusal(f"its mask must be one of floats to add, not of {mask.dtype.name}")
    if query.shape[2] != key.shape[2] or query.shape[2] < 0:
        shared = g.arange(g.size(query, 2)) / (g.size(query, 2) / g.size(key, 2))
        key, value = (g.op("Gather", each, shared, axis=2) for each in (key, value))
    q, k, v = (
        g.op("Transpose", g.cast(each, "float32"), perm=[0, 2, *order])
        for each, order in ((query, (1, 3)), (key, (3, 1)), (value, (1, 3)))
    )
    scores = q @ k / g.op("Sqrt", g.cast(g.size(query, 3), "float32"))
    if mask is not None:
        scores = scores + g.cast(mask, "float32")
    weights = causal_softmax(g, scores) if causal else g.op("Softmax", scores)
    return g.cast(g.op("Transpose", weights @ v, perm=[0, 2, 1, 3]), query.dtype)


@lowers("fused_softmax_mask")
def masked_softmax(g: GraphBuilder, scores: Tensor, mask: Tensor) -> Tensor:
    return g.op("Softmax", scores + g.cast(mask, scores.dtype))


@lowers("fused_softmax_mask_upper_triangle")
def causal_softmax(g: GraphBuilder, scores: Tensor) -> Tensor:
    queries, keys = g.size(scores, -2), g.size(scores, -1)
    expects = "as many queries as keys in causal attention"
    steps = g.require(g.arange(keys), g.op("Equal", queries, keys), expects)
    is_past = steps <= g.op("Unsqueeze", steps, [1])
    return g.op("Softmax", g.op("Where", is_past, scores, float("-inf")))
