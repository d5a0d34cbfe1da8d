"""Activation functions. onnxruntime has most for float32 alone, so float64 is composed.

The formulas are Paddle's, also where they lose digits. `corrections/accuracy` sees to float32.
"""

import math

import numpy as np

from jitserve_engines.compiler.lowering.elementary import apply
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor, TensorLike

_SOFTPLUS_IS_LINEAR = 15  # From here on, softplus(x) rounds to x in float32.


@lowers("relu")
def relu(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Where", x > 0, x, 0) if x.dtype == np.int64 else g.op("Relu", x)


@lowers("relu6")
def relu6(g: GraphBuilder, x: Tensor, *, threshold: float = 6.0) -> Tensor:
    return g.op("Clip", x, 0, threshold)


@lowers("hardtanh")
def hardtanh(g: GraphBuilder, x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return g.op("Clip", x, t_min, t_max)


def _sloped(g: GraphBuilder, x: Tensor, slope: TensorLike) -> Tensor:
    return g.op("Where", x > 0, x, x * slope)


@lowers("leaky_relu")
def leaky_relu(g: GraphBuilder, x: Tensor, *, negative_slope: float = 0.02) -> Tensor:
    if x.dtype == np.float64:
        return _sloped(g, x, negative_slope)
    return g.op("LeakyRelu", x, alpha=negative_slope)


@lowers("rrelu", limits="inference mode only")
def rrelu(
    g: GraphBuilder, x: Tensor, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False
) -> Tensor:
    if not is_test:
        raise Refusal("it is random in training mode; call layer.eval() before saving")
    return leaky_relu(g, x, negative_slope=(lower + upper) / 2)


@lowers("prelu")
def prelu(
    g: GraphBuilder, x: Tensor, alpha: Tensor, *, data_format: str = "NCHW", mode: str = "all"
) -> Tensor:
    if mode == "all":
        slope = g.scalar(alpha)
    elif mode == "channel":
        is_last = data_format.endswith("C")
        slope = g.reshape(alpha, [-1] if is_last else [-1] + [1] * (x.rank - 2))
    elif mode == "element":
        slope = g.reshape(alpha, g.shape(x, 1))
    else:
        raise Refusal(f"mode '{mode}' is not supported")
    slope = g.cast(slope, x.dtype)
    return _sloped(g, x, slope) if x.dtype == np.float64 else g.op("PRelu", x, slope)


@lowers("elu")
def elu(g: GraphBuilder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if x.dtype == np.float64:
        return g.op("Where", x > 0, x, (g.op("Exp", x) - 1) * alpha)
    return g.op("Elu", x, alpha=alpha)


@lowers("celu")
def celu(g: GraphBuilder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if x.dtype == np.float32 and alpha > 0:
        return g.op("Celu", x, alpha=alpha)
    return g.op("Where", x > 0, x, (g.op("Exp", x / alpha) - 1) * alpha)


@lowers("selu")
def selu(
    g: GraphBuilder,
    x: Tensor,
    *,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
) -> Tensor:
    if x.dtype == np.float64:
        return g.op("Where", x > 0, x, g.op("Exp", x) * alpha - alpha) * scale
    return g.op("Selu", x, alpha=alpha, gamma=scale)


@lowers("gelu")
def gelu(g: GraphBuilder, x: Tensor, *, approximate: bool = False) -> Tensor:
    if x.dtype != np.float64:
        return g.op("Gelu", x, approximate="tanh" if approximate else "none")
    if approximate:
        gate = g.op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        gate = apply(g, "Erf", x * math.sqrt(0.5))
    return x * 0.5 * (gate + 1)


@lowers("hardsigmoid")
def hardsigmoid(g: GraphBuilder, x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    if x.dtype == np.float64:
        return g.op("Clip", x * slope + offset, 0, 1)
    return g.op("HardSigmoid", x, alpha=slope, beta=offset)


@lowers("hardswish")
def hardswish(
    g: GraphBuilder, x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    if x.dtype == np.float32 and (threshold, scale, offset) == (6, 6, 3):
        return g.op("HardSwish", x)
    return g.op("Clip", x + offset, 0, threshold) * x / scale


@lowers("silu", "swish")
def swish(g: GraphBuilder, x: Tensor, *, beta: float = 1.0) -> Tensor:
    return x * apply(g, "Sigmoid", x if beta == 1 else x * beta)


@lowers("swiglu")
def swiglu(g: GraphBuilder, x: Tensor, y: Tensor | None = None) -> Tensor:
    if y is None:
        x, y = g.ops("Split", 2, x, axis=-1, num_outputs=2)
    return swish(g, x) * y


@lowers("softplus")
def softplus(g: GraphBuilder, x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    steep = x if beta == 1 else x * beta
    smooth = apply(g, "Softplus", steep)
    smooth = smooth if beta == 1 else smooth / beta
    if x.dtype != np.float64 and threshold >= _SOFTPLUS_IS_LINEAR:
        return smooth
    return g.op("Where", steep > threshold, x, smooth)


@lowers("soft_relu")
def soft_relu(g: GraphBuilder, x: Tensor, *, threshold: float = 40.0) -> Tensor:
    return apply(g, "Softplus", g.op("Clip", x, -threshold, threshold))


@lowers("mish")
def mish(g: GraphBuilder, x: Tensor, *, lambda_: float = 20.0) -> Tensor:
    return x * g.op("Tanh", softplus(g, x, threshold=lambda_))


@lowers("logsigmoid")
def logsigmoid(g: GraphBuilder, x: Tensor) -> Tensor:
    return -apply(g, "Softplus", -x)


@lowers("tanh_shrink")
def tanh_shrink(g: GraphBuilder, x: Tensor) -> Tensor:
    return x - g.op("Tanh", x)


@lowers("hardshrink")
def hardshrink(
    g: GraphBuilder, x: Tensor, *, threshold: float = 0.5, keeps_threshold: bool = True
) -> Tensor:
    """Since Paddle 3.1.1, a value that equals the threshold is kept."""
    size = g.op("Abs", x)
    return g.op("Where", size < threshold if keeps_threshold else size <= threshold, 0, x)


@lowers("softshrink")
def softshrink(g: GraphBuilder, x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return x - g.op("Clip", x, -threshold, threshold)


@lowers("thresholded_relu")
def thresholded_relu(
    g: GraphBuilder, x: Tensor, *, threshold: float = 1.0, value: float = 0.0
) -> Tensor:
    return g.op("Where", x <= threshold, value, x)
