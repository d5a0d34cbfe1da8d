"""The two draws that every random op is made from.

They are standard ONNX ops, which `corrections/seeding.py` ties to the call's seed. A `seed` here
is one that was saved with the op. Unless it is 0, the op gives the same numbers at every call.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from jitserve_engines.compiler.lowering import twister
from jitserve_engines.compiler.lowering.registry import Refusal
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DType


def uniform(g: GraphBuilder, shape: Tensor, dtype: DTypeLike = "float64", seed: int = 0) -> Tensor:
    """From 0 to below 1. float32 stands in for the narrower floats."""
    return _draw(g, "RandomUniformLike", twister.uniform, shape, np.dtype(dtype), seed)


def normal(g: GraphBuilder, shape: Tensor, dtype: DTypeLike = "float64", seed: int = 0) -> Tensor:
    """With mean 0 and variance 1. float32 stands in for the narrower floats."""
    return _draw(g, "RandomNormalLike", twister.normal, shape, np.dtype(dtype), seed)


def dropped(g: GraphBuilder, x: Tensor, rate: float, upscale: bool, seed: int = 0) -> Tensor:
    """Dropout in training mode."""
    if not 0 <= rate <= 1:
        raise Refusal(f"its probability is {rate}, not between 0 and 1")
    is_kept = uniform(g, g.shape(x), "float32", seed) >= rate
    kept = x / float(1 - np.float32(rate)) if upscale and rate < 1 else x
    return g.op("Where", is_kept, kept, 0)


def _draw(
    g: GraphBuilder, op: str, fixed: Callable[..., Tensor], shape: Tensor, dtype: DType, seed: int
) -> Tensor:
    if dtype.name not in ("bfloat16", "float16", "float32", "float64"):
        raise Refusal(f"it cannot draw numbers of {dtype.name}")
    dtype = np.promote_types(dtype, "float32")
    like = g.full(shape, 0, dtype)
    if seed:
        numbers = g.reshape(fixed(g, seed, g.op("Size", like), dtype), g.shape(like))
        return numbers.set_shape(like.known_shape)
    return g.op(op, like, dtype=dtype)
