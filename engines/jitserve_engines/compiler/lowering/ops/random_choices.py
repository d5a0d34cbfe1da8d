"""Ops that choose among categories at random, as a decoder does for its next token."""

import numpy as np

from jitserve_engines.compiler.lowering import draws
from jitserve_engines.compiler.lowering.checks import require_all
from jitserve_engines.compiler.lowering.ops.sorting import searchsorted
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import as_tensor, cut
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DType

_INT64 = np.dtype("int64")
_LEAST_GUMBEL_SHARE = 1e-5


@lowers("multinomial")
def multinomial(
    g: GraphBuilder, x: Tensor, count: int | Tensor = 1, *, replacement: bool = False
) -> Tensor:
    """`x` holds weights, which need not add up to 1."""
    wanted = g.scalar(g.cast(as_tensor(g, count), "int64"))
    weights = g.cast(x, "float64")
    is_valid = (weights >= 0) & (weights < np.inf)
    expects = "finite probabilities that are not negative for multinomial"
    weights = require_all(g, weights, is_valid, expects)
    weights = g.require(weights, wanted > 0, "at least one sample for multinomial")
    possible = g.op("ReduceSum", g.cast(weights > 0, "int64"), [-1])
    expects = "a probability above 0 in each row for multinomial"
    weights = require_all(g, weights, possible > 0, expects)
    if replacement or count == 1:
        return _by_weight(g, weights, wanted)
    expects = "as many probabilities above 0 as samples for multinomial without replacement"
    weights = require_all(g, weights, possible >= wanted, expects)
    # The order of the logits plus Gumbel noise is that of drawing them one after another.
    scores = g.op("Log", weights) + _gumbel(g, draws.uniform(g, g.shape(x)))
    return g.ops("TopK", 2, scores, g.sizes([wanted]))[1]


def _by_weight(g: GraphBuilder, weights: Tensor, count: Tensor | int) -> Tensor:
    """Positions on the last axis. One of weight 0 adds nothing to the sums, so is never found."""
    sums = g.op("CumSum", weights, -1)
    shares = draws.uniform(g, g.sizes([g.shape(weights, end=-1), count]))
    return _sums_up_to(g, sums, shares * cut(g, sums, -1, -1))


def _sums_up_to(g: GraphBuilder, sums: Tensor, points: Tensor) -> Tensor:
    """How many of a row's rising sums are no larger than each of its points."""
    if points.shape[-1] == 1:  # One pass costs less than the steps of a search.
        return g.op("ReduceSum", g.cast(sums <= points, "int64"), [-1])
    return searchsorted(g, sums, points, right=True)


def _gumbel(g: GraphBuilder, shares: Tensor) -> Tensor:
    return -g.op("Log", -g.op("Log", shares))


@lowers("sampling_id")
def sampling_id(
    g: GraphBuilder, x: Tensor, *, min_: float = 0.0, max_: float = 1.0, seed: int = 0
) -> Tensor:
    """The rows are not normalised: what they lack of `max` goes to the last category."""
    points = draws.uniform(g, g.sizes([g.size(x, 0), 1]), x.dtype, seed) * (max_ - min_) + min_
    is_beyond = g.op("CumSum", g.cast(x, "float64"), 1) > g.cast(points, "float64")
    last = g.size(x, 1) - 1
    ids = g.op("Where", is_beyond, g.arange(g.size(x, 1)), last)
    return g.op("ReduceMin", ids, [1], keepdims=0)


@lowers("randperm", limits="no saved `seed`")
def randperm(g: GraphBuilder, *, n: int, dtype: DType = _INT64, seed: int = 0) -> Tensor:
    if seed:
        raise Refusal("the order of its saved seed depends on how Paddle was built")
    if n < 1:
        raise Refusal(f"it was saved with n = {n}; Paddle cannot save an n that varies")
    return g.cast(g.ops("TopK", 2, draws.uniform(g, g.sizes([n])), [n])[1], dtype)


@lowers("gumbel_softmax")
def gumbel_softmax(
    g: GraphBuilder, x: Tensor, *, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Tensor:
    if temperature <= 0:
        raise Refusal(f"its temperature is {temperature}, not above 0")
    if x.known_shape == ():
        return g.constant(1, x.dtype)
    shares = draws.uniform(g, g.shape(x)) * (1 - _LEAST_GUMBEL_SHARE) + _LEAST_GUMBEL_SHARE
    scores = (x + g.cast(_gumbel(g, shares), x.dtype)) / temperature
    if hard:
        return g.cast(g.op("Hardmax", g.cast(scores, "float32"), axis=axis), x.dtype)
    return g.op("Softmax", scores, axis=axis)


@lowers("top_p_sampling", limits="no `seed` or `topp_seed`: the call has the seed")
def top_p_sampling(
    g: GraphBuilder,
    x: Tensor,
    top_p: Tensor,
    threshold: Tensor | None = None,
    row_seeds: Tensor | None = None,
    *,
    seed: int = -1,
    k: int = 0,
    mode: str | None = None,
) -> tuple[Tensor, ...]:
    """As Paddle's kernel for CUDA, which is its only one. Paddle 2 has no `mode`, and truncates."""
    if seed != -1 or row_seeds is not None:
        raise Refusal("its seed is one of CUDA's generator; save it without, and seed the call")
    rows = g.size(x, 0)
    expects = "one top-p value and threshold for each row"
    top_p, least = (
        g.op("Reshape", g.cast(each, "float64"), g.sizes([rows, 1]), allowzero=1, expects=expects)
        for each in (top_p, g.full([rows], 0, x.dtype) if threshold is None else threshold)
    )
    ranked, order = g.ops("TopK", 2, x, g.shape(x, start=1))
    chances = g.cast(ranked, "float64")
    if mode in (None, "truncated"):
        ranks = _truncated(g, chances, top_p)
        if threshold is not None:
            ranks = _above_threshold(g, chances, ranks, least, beam=10 if mode is None else 20)
    else:
        before = g.op("CumSum", chances, 1, exclusive=1)
        weights = g.op("Where", (before < top_p) & (chances >= least), chances, 0)
        ranks = _first_if_beyond(g, chances, _by_weight(g, weights, 1))
    chosen = [g.op("GatherElements", each, ranks, axis=1) for each in (ranked, order)]
    return (*chosen, cut(g, ranked, 1, 0, k), cut(g, order, 1, 0, k))


def _truncated(g: GraphBuilder, chances: Tensor, top_p: Tensor) -> Tensor:
    """The category that crosses `top_p` counts only with its part below it."""
    points = draws.uniform(g, g.shape(top_p)) * top_p
    return _first_if_beyond(g, chances, _sums_up_to(g, g.op("CumSum", chances, 1), points))


def _first_if_beyond(g: GraphBuilder, chances: Tensor, ranks: Tensor) -> Tensor:
    return g.op("Where", ranks < g.size(chances, 1), ranks, 0)


def _above_threshold(
    g: GraphBuilder, chances: Tensor, ranks: Tensor, least: Tensor, beam: int
) -> Tensor:
    """A rank below the threshold gives way to the last above it, or outside the beam to any."""
    allowed = g.op("Max", g.op("ReduceSum", g.cast(chances >= least, "int64"), [1]), 1)
    anyone = g.cast(draws.uniform(g, g.shape(least)) * g.cast(allowed, "float64"), "int64")
    return g.op("Where", ranks < allowed, ranks, g.op("Where", ranks < beam, allowed - 1, anyone))
