"""Attention in one op, as Paddle saves it for a GPU. For a CPU it saves matmuls and a softmax."""

from jitserve_engines.compiler.lowering import draws
from jitserve_engines.compiler.lowering.checks import require_all
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import cut, flat, swap_last_axes, with_axes
from jitserve_engines.graph import GraphBuilder, Tensor

_SEEDING = ("return_softmax", "rng_name")
_LONGEST = ("max_seqlen_q", "max_seqlen_k")  # They size the kernel's launch.
_EVEN = "as many queries as keys in causal attention"


@lowers("flash_attn", limits="causal only with as many queries as keys", ignore=_SEEDING)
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
    """The operands are `[batch, steps, heads, features]`."""
    q, k, v = (_swap_heads(g, each) for each in (query, key, value))
    scores = _scores(g, q, k, mask)
    weights = causal_softmax(g, scores) if causal else g.op("Softmax", scores)
    return _swap_heads(g, _mix(g, _dropped(g, weights, dropout, is_test, seed), v))


@lowers(
    "flash_attn_unpadded",
    limits="no mask; causal only with as many queries as keys",
    ignore=_SEEDING + _LONGEST,
)
def flash_attn_unpadded(
    g: GraphBuilder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor,
    key_starts: Tensor,
    seed: Tensor | None = None,
    mask: Tensor | None = None,
    longest_queries: Tensor | None = None,
    longest_keys: Tensor | None = None,
    *,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> Tensor:
    """The operands are `[steps, heads, features]`, with the sequences one after another."""
    if mask is not None:
        raise Refusal("a mask is not supported")
    q, k, v = (_swap_heads(g, with_axes(g, each, [0])) for each in (query, key, value))
    if causal:
        q = require_all(g, q, g.op("Equal", query_starts, key_starts), _EVEN)
    visible = _within_sequences(g, q, k, query_starts, key_starts, causal)
    weights = _softmax_over(g, _scores(g, q, k, scale=scale), visible)
    mixed = _mix(g, _dropped(g, weights, dropout, is_test, seed), v)
    return g.op("Squeeze", _swap_heads(g, mixed), [0])


@lowers("memory_efficient_attention", limits="no bias with packed sequences", ignore=_LONGEST)
def memory_efficient_attention(
    g: GraphBuilder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    diagonals: Tensor | None = None,
    key_counts: Tensor | None = None,
    longest_queries: Tensor | None = None,
    longest_keys: Tensor | None = None,
    *,
    causal: bool = False,
    dropout_p: float = 0.0,
    scale: float = -1.0,
    is_test: bool = False,
) -> Tensor:
    """As `flash_attn`. If it is causal, the first query sees the first key, however many follow."""
    q, k, v = (_swap_heads(g, each) for each in (query, key, value))
    scores = _scores(g, q, k, bias, None if scale < 0 else scale)
    if query_starts is not None and key_starts is not None and bias is None:
        visible = _within_sequences(
            g, q, k, query_starts, key_starts, causal, diagonals, key_counts
        )
        weights = _softmax_over(g, scores, visible)
    elif any(each is not None for each in (query_starts, key_starts, diagonals, key_counts)):
        raise Refusal("packed sequences need the starts of their queries and keys, and no bias")
    else:
        weights = g.op("Softmax", _hide_later(g, scores) if causal else scores)
    return _swap_heads(g, _mix(g, _dropped(g, weights, dropout_p, is_test), v))


@lowers(
    "variable_length_memory_efficient_attention",
    limits="no `pre_cache_length`; causal only with as many queries as keys; padding gives zeros",
)
def variable_length_attention(
    g: GraphBuilder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_counts: Tensor,
    key_counts: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Tensor:
    """The operands are `[batch, heads, steps, features]`, and each row is padded."""
    if pre_cache_length:
        raise Refusal("a pre_cache_length is not supported")
    queries, keys = g.size(query, 2), g.size(key, 2)
    used_queries, used_keys = (
        g.reshape(g.cast(each, "int64"), [g.size(query, 0), 1, 1, 1])
        for each in (query_counts, key_counts)
    )
    fits = (used_queries >= 0) & (used_queries <= queries) & (used_keys >= 0) & (used_keys <= keys)
    query = require_all(g, query, fits, "lengths within the padded sizes for attention")
    if causal:
        query = require_all(g, query, g.op("Equal", used_queries, used_keys), _EVEN)
    if mask is not None:  # It may be made for the longest sequence that the model takes.
        mask = cut(g, cut(g, mask, -1, 0, keys), -2, 0, queries)
    scores = _scores(g, query, key, mask, scale)
    visible = (with_axes(g, g.arange(queries), [1]) < used_queries) & (g.arange(keys) < used_keys)
    return _mix(g, _softmax_over(g, _hide_later(g, scores) if causal else scores, visible), value)


def _swap_heads(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Transpose", x, perm=[0, 2, 1, 3])


def _for_each_head(g: GraphBuilder, x: Tensor, like: Tensor) -> Tensor:
    """Query heads may share a head of keys and values."""
    if x.shape[1] != like.shape[1] or x.shape[1] < 0:
        shared = g.arange(g.size(like, 1)) / (g.size(like, 1) / g.size(x, 1))
        x = g.op("Gather", x, shared, axis=1)
    return g.cast(x, "float32")


def _scores(
    g: GraphBuilder, q: Tensor, k: Tensor, mask: Tensor | None = None, scale: float | None = None
) -> Tensor:
    """`[batch, heads, queries, keys]`, in float32."""
    if mask is not None and not mask.is_float:
        raise Refusal(f"its mask must be one of floats to add, not of {mask.dtype.name}")
    scores = g.cast(q, "float32") @ swap_last_axes(g, _for_each_head(g, k, q))
    if scale is None:
        scores = scores / g.op("Sqrt", g.cast(g.size(q, 3), "float32"))
    else:
        scores = scores * scale
    return scores if mask is None else scores + g.cast(mask, "float32")


def _dropped(
    g: GraphBuilder, weights: Tensor, rate: float, is_test: bool, seed: Tensor | None = None
) -> Tensor:
    if is_test or not rate:
        return weights
    if seed is not None:
        raise Refusal("the seed of its dropout is one of CUDA's generator")
    return draws.dropped(g, weights, rate, upscale=True)


def _mix(g: GraphBuilder, weights: Tensor, v: Tensor) -> Tensor:
    return g.cast(weights @ _for_each_head(g, v, weights), v.dtype)


def _hide_later(g: GraphBuilder, scores: Tensor) -> Tensor:
    is_past = g.arange(g.size(scores, -1)) <= with_axes(g, g.arange(g.size(scores, -2)), [1])
    return g.op("Where", is_past, scores, float("-inf"))


def _softmax_over(g: GraphBuilder, scores: Tensor, visible: Tensor) -> Tensor:
    """A query that sees no key gets weights of 0."""
    weights = g.op("Softmax", g.op("Where", visible, scores, float("-inf")))
    return g.op("Where", visible, weights, 0)


def _within_sequences(
    g: GraphBuilder,
    q: Tensor,
    k: Tensor,
    query_starts: Tensor,
    key_starts: Tensor,
    causal: bool,
    diagonals: Tensor | None = None,
    key_counts: Tensor | None = None,
) -> Tensor:
    """`[queries, keys]`: which keys each query sees, where sequences lie one after another."""
    query_starts, key_starts = (
        _checked_starts(g, starts, x) for starts, x in ((query_starts, q), (key_starts, k))
    )
    queries = with_axes(g, g.arange(g.size(q, 2)), [1])
    later_starts = cut(g, query_starts, 0, 1, -1)
    sequence = g.op("ReduceSum", g.cast(queries >= later_starts, "int64"), [1])

    def own(values: Tensor) -> Tensor:
        expects = "an entry for each packed sequence in attention"
        return g.op("Gather", flat(g, g.cast(values, "int64")), sequence, expects=expects)

    steps = g.arange(g.size(k, 2)) - own(key_starts)
    count = own(cut(g, key_starts, 0, 1)) - own(key_starts)
    visible = (steps >= 0) & (steps < (count if key_counts is None else own(key_counts)))
    visible = visible & (queries < cut(g, query_starts, 0, -1))
    if not causal:
        return visible
    last = queries - own(query_starts)
    return visible & (steps <= (last if diagonals is None else last + own(diagonals)))


def _checked_starts(g: GraphBuilder, starts: Tensor, x: Tensor) -> Tensor:
    starts = flat(g, g.cast(starts, "int64"))
    rises = g.sizes([0, starts]) <= g.sizes([starts, g.size(x, 2)])
    holds = rises & g.op("Equal", g.size(x, 0), 1)
    return require_all(g, starts, holds, "one row of sequences whose starts rise within it")


@lowers("fused_softmax_mask")
def masked_softmax(g: GraphBuilder, scores: Tensor, mask: Tensor) -> Tensor:
    return g.op("Softmax", scores + g.cast(mask, scores.dtype))


@lowers("fused_softmax_mask_upper_triangle")
def causal_softmax(g: GraphBuilder, scores: Tensor) -> Tensor:
    queries, keys = g.size(scores, -2), g.size(scores, -1)
    steps = g.require(g.arange(keys), g.op("Equal", queries, keys), _EVEN)
    is_past = steps <= g.op("Unsqueeze", steps, [1])
    return g.op("Softmax", g.op("Where", is_past, scores, float("-inf")))
