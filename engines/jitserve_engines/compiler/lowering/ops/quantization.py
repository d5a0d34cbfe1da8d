"""Quantisation as Paddle simulates it: whole numbers held in floats, with symmetric scales.

The order of the arithmetic is Paddle's, because a last bit can decide which way a value rounds.
"""

from collections.abc import Sequence

from jitserve_engines.compiler.lowering.ops.unary import round_
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor

_FLOAT8_RANGES = (448, 57344)
_TRAINING = ("moving_rate", "window_size")
_FROZEN = "saved for inference, with fixed scales"


def _levels(bit_length: int) -> int:
    return (1 << (bit_length - 1)) - 1


def _along(g: GraphBuilder, scale: Tensor, x: Tensor, axis: int) -> Tensor:
    """Shape `scale` to apply to each index of an axis of `x`, or to all if that is negative."""
    if axis < 0:
        return g.op("Gather", g.reshape(scale, [-1]), 0)
    return g.reshape(scale, [-1] + [1] * (x.rank - 1 - axis))


def _abs_max(g: GraphBuilder, x: Tensor, axis: int) -> Tensor:
    others = [other for other in range(x.rank) if other != axis]
    magnitudes = g.op("Abs", x)
    return g.reshape(g.op("ReduceMax", magnitudes, others) if others else magnitudes, [-1])


def _quantize(
    g: GraphBuilder, x: Tensor, scale: Tensor, levels: int, round_type: int, axis: int = -1
) -> Tensor:
    scale = g.cast(_along(g, scale, x, axis), x.dtype)
    factor = 1 / g.op("Where", scale <= 1e-30, scale + 1e-6, scale) * levels
    if round_type == 0:
        return g.op("Clip", g.op("Round", x * factor), -levels - 1, levels)
    return round_(g, g.op("Min", g.op("Max", x, -scale), scale) * factor, half_away=True)


def _dequantize(g: GraphBuilder, x: Tensor, scale: Tensor, levels: float, axis: int = -1) -> Tensor:
    return g.cast(x, scale.dtype) * _along(g, scale, x, axis) / levels


def _check_frozen(is_test: bool) -> None:
    if not is_test:
        raise Refusal("it updates its scale on every call; save the model in eval mode")


def _linear_levels(bit_length: int, qmax: int | None) -> int:
    if qmax in _FLOAT8_RANGES:
        raise Refusal("float8 is not supported")
    return _levels(bit_length) if qmax is None else qmax


# Paddle's kernels read neither the zero point nor `qmin`.
@lowers("quantize_linear", limits=f"{_FROZEN}; not float8", ignore=["qmin", *_TRAINING])
def quantize_linear(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    accumulated: Tensor | None = None,
    state: Tensor | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    _check_frozen(is_test)
    return _quantize(g, x, scale, _linear_levels(bit_length, qmax), round_type, quant_axis)


@lowers(
    "dequantize_linear", limits="not float8", ignore=["qmin", "round_type", "is_test", *_TRAINING]
)
def dequantize_linear(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    accumulated: Tensor | None = None,
    state: Tensor | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    return _dequantize(g, x, scale, _linear_levels(bit_length, qmax), quant_axis)


@lowers("fake_quantize_abs_max", ignore=["is_test"])
def fake_quantize_abs_max(
    g: GraphBuilder, x: Tensor, *, bit_length: int = 8, round_type: int = 1
) -> tuple[Tensor, Tensor]:
    scale = _abs_max(g, x, -1)
    return _quantize(g, x, scale, _levels(bit_length), round_type), scale


@lowers("fake_quantize_dequantize_abs_max", ignore=["is_test"])
def fake_quantize_dequantize_abs_max(
    g: GraphBuilder, x: Tensor, *, bit_length: int = 8, round_type: int = 1
) -> tuple[Tensor, Tensor]:
    whole, scale = fake_quantize_abs_max(g, x, bit_length=bit_length, round_type=round_type)
    return _dequantize(g, whole, scale, _levels(bit_length)), scale


@lowers("fake_channel_wise_quantize_abs_max", limits="no `is_test`")
def fake_channel_wise_quantize_abs_max(
    g: GraphBuilder,
    x: Tensor,
    *,
    bit_length: int = 8,
    round_type: int = 1,
    quant_axis: int = 0,
    is_test: bool = False,
) -> tuple[Tensor, Tensor]:
    if is_test:
        raise Refusal("with is_test it reads its scales from its own output")
    scale = _abs_max(g, x, quant_axis)
    return _quantize(g, x, scale, _levels(bit_length), round_type, quant_axis), scale


@lowers("fake_channel_wise_quantize_dequantize_abs_max", ignore=["is_test"])
def fake_channel_wise_quantize_dequantize_abs_max(
    g: GraphBuilder, x: Tensor, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0
) -> tuple[Tensor, Tensor]:
    scale = _abs_max(g, x, quant_axis)
    whole = _quantize(g, x, scale, _levels(bit_length), round_type, quant_axis)
    return _dequantize(g, whole, scale, _levels(bit_length), quant_axis), scale


@lowers(
    "fake_quantize_moving_average_abs_max",
    "fake_quantize_range_abs_max",
    limits=_FROZEN,
    ignore=_TRAINING,
)
def fake_quantize_with_scale(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor,
    accumulated: Tensor | None = None,
    state: Tensor | None = None,
    *,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> Tensor:
    _check_frozen(is_test)
    return _quantize(g, x, scale, _levels(bit_length), round_type)


@lowers("fake_quantize_dequantize_moving_average_abs_max", limits=_FROZEN, ignore=_TRAINING)
def fake_quantize_dequantize_with_scale(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor,
    accumulated: Tensor | None = None,
    state: Tensor | None = None,
    *,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> Tensor:
    _check_frozen(is_test)
    levels = _levels(bit_length)
    return _dequantize(g, _quantize(g, x, scale, levels, round_type), scale, levels)


@lowers("moving_average_abs_max_scale", ignore=["is_test", *_TRAINING])
def moving_average_abs_max_scale(
    g: GraphBuilder, x: Tensor, accumulated: Tensor | None = None, state: Tensor | None = None
) -> Tensor:
    return x


@lowers("fake_dequantize_max_abs", "dequantize_abs_max", ignore=["is_test"])
def fake_dequantize_max_abs(
    g: GraphBuilder, x: Tensor, scale: Tensor, *, max_range: float
) -> Tensor:
    return _dequantize(g, x, scale, max_range)


@lowers("fake_channel_wise_dequantize_max_abs", ignore=["is_test"])
def fake_channel_wise_dequantize_max_abs(
    g: GraphBuilder,
    x: Tensor,
    scales: list[Tensor],
    *,
    quant_bits: Sequence[int] = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Tensor:
    if len(scales) == 1:
        return _dequantize(g, x, scales[0], _levels(quant_bits[0]), quant_axis)
    of_weights, of_input = scales
    levels = _levels(quant_bits[0]) * _levels(quant_bits[1])
    return _dequantize(g, x * _along(g, of_weights, x, x_num_col_dims), of_input, levels)
