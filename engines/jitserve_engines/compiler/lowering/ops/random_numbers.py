"""Random numbers that follow from a uniform or a normal draw by a formula."""

import math
from typing import Any

import numpy as np

from jitserve_engines.compiler.lowering import draws
from jitserve_engines.compiler.lowering.checks import require_all
from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.ops.special import erfinv
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import with_batch_size
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DType

_FLOAT32, _INT64 = np.dtype("float32"), np.dtype("int64")
_MOST_INTEGERS = 2**32  # Beyond that, the steps of a float64 would favour some.
_DIAGONAL = ("diag_num", "diag_step", "diag_val")


@lowers("gaussian", limits="real numbers")
def gaussian(
    g: GraphBuilder,
    shape: IntArray,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DType = _FLOAT32,
) -> Tensor:
    return g.cast(draws.normal(g, shape, dtype, seed) * std + mean, dtype)


@lowers("gaussian_inplace")
def gaussian_inplace(
    g: GraphBuilder, x: Tensor, *, mean: float = 0.0, std: float = 1.0, seed: int = 0
) -> Tensor:
    return gaussian(g, g.shape(x), mean=mean, std=std, seed=seed, dtype=x.dtype)


@lowers("truncated_gaussian_random")
def truncated_gaussian(
    g: GraphBuilder,
    *,
    shape: list[int],
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    a: float | None = None,
    b: float | None = None,
    dtype: DType = _FLOAT32,
) -> Tensor:
    """Paddle 2 has no bounds `a` and `b`, and cuts at two standard deviations."""
    low, high = mean - 2 * std if a is None else a, mean + 2 * std if b is None else b
    first, last = (math.erf((end - mean) / std / math.sqrt(2)) for end in (low, high))
    shares = g.cast(draws.uniform(g, g.sizes(shape), "float32", seed), "float64")
    standard = erfinv(g, shares * (last - first) + first) * math.sqrt(2)
    return g.cast(g.op("Clip", standard * std + mean, low, high), dtype)


@lowers("uniform", limits="real numbers")
def uniform(
    g: GraphBuilder,
    shape: IntArray,
    low: Tensor,
    high: Tensor,
    *,
    seed: int = 0,
    dtype: DType = _FLOAT32,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Tensor:
    shares = draws.uniform(g, shape, dtype, seed)
    low, high = (g.cast(g.scalar(end), shares.dtype) for end in (low, high))
    numbers = shares * (high - low) + low
    if diag_num > 0:
        places, values = np.arange(diag_num) * (diag_step + 1), [diag_val] * diag_num
        changed = g.op("ScatterElements", g.reshape(numbers, [-1]), places, values)
        numbers = g.reshape(changed, shape)
    return g.cast(numbers, dtype)


@lowers("uniform_inplace", ignore=_DIAGONAL)  # Paddle ignores them on a CPU.
def uniform_inplace(
    g: GraphBuilder, x: Tensor, *, min_: float = -1.0, max_: float = 1.0, seed: int = 0
) -> Tensor:
    return uniform(g, g.shape(x), g.constant(min_), g.constant(max_), seed=seed, dtype=x.dtype)


@lowers("uniform_random_batch_size_like")
def uniform_batch_size_like(
    g: GraphBuilder,
    x: Tensor,
    *,
    shape: list[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min_: float = -1.0,
    max_: float = 1.0,
    seed: int = 0,
    dtype: DType = _FLOAT32,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Tensor:
    sizes = with_batch_size(g, x, shape, input_dim_idx, output_dim_idx)
    diagonal: dict[str, Any] = dict(zip(_DIAGONAL, (diag_num, diag_step, diag_val), strict=True))
    return uniform(g, sizes, g.constant(min_), g.constant(max_), seed=seed, dtype=dtype, **diagonal)


@lowers("gaussian_random_batch_size_like")
def gaussian_batch_size_like(
    g: GraphBuilder,
    x: Tensor,
    *,
    shape: list[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DType = _FLOAT32,
) -> Tensor:
    sizes = with_batch_size(g, x, shape, input_dim_idx, output_dim_idx)
    return gaussian(g, sizes, mean=mean, std=std, seed=seed, dtype=dtype)


@lowers("randint", limits="no saved `seed`")
def randint(
    g: GraphBuilder, shape: IntArray, *, low: int, high: int, seed: int = 0, dtype: DType = _INT64
) -> Tensor:
    if seed:
        raise Refusal("the integers of its saved seed depend on how Paddle was built")
    if not 0 < high - low <= _MOST_INTEGERS:
        raise Refusal(f"it draws from {high - low} integers, not from 1 to 2^32 of them")
    return g.cast(g.cast(draws.uniform(g, shape) * (high - low), "int64") + low, dtype)


@lowers("random", limits="at most 2^32 integers to choose from")
def random_integers(g: GraphBuilder, x: Tensor, *, from_: int, to: int) -> Tensor:
    return randint(g, g.shape(x), low=from_, high=to, dtype=x.dtype)


@lowers("bernoulli")
def bernoulli(g: GraphBuilder, x: Tensor) -> Tensor:
    chances = g.cast(x, "float64")
    chances = require_all(
        g, chances, (chances >= 0) & (chances <= 1), "probabilities from 0 to 1 for bernoulli"
    )
    return g.cast(draws.uniform(g, g.shape(x)) < chances, x.dtype)


@lowers("exponential")
def exponential(g: GraphBuilder, x: Tensor, *, lam: float = 1.0) -> Tensor:
    return g.cast(g.op("Log", 1 - draws.uniform(g, g.shape(x))) / -lam, x.dtype)
