"""Quantisation. These ops keep their names, so the table lists only their slots."""

from jitserve_engines.formats.legacy.spelling import Spelling

_LINEAR = "(X, Scale, ZeroPoint, _=InAccum, _=InState) -> Y"
_MEASURED = "(X) -> Out, OutScale"
_AVERAGED = "(X, InScale, _=InAccum, _=InState) -> Out"

_SLOTS = {
    "quantize_linear": _LINEAR,
    "dequantize_linear": _LINEAR,
    "fake_quantize_abs_max": _MEASURED,
    "fake_quantize_dequantize_abs_max": _MEASURED,
    "fake_channel_wise_quantize_abs_max": _MEASURED,
    "fake_channel_wise_quantize_dequantize_abs_max": _MEASURED,
    "fake_quantize_moving_average_abs_max": _AVERAGED,
    "fake_quantize_dequantize_moving_average_abs_max": _AVERAGED,
    "fake_quantize_range_abs_max": "(X, InScale, _=Iter) -> Out",
    "moving_average_abs_max_scale": "(X, _=InAccum, _=InState) -> Out",
    "fake_dequantize_max_abs": "(X, Scale) -> Out",
    "dequantize_abs_max": "(X, Scale) -> Out",
    "fake_channel_wise_dequantize_max_abs": "(X, *Scales) -> Out",
}

SPELLINGS: dict[str, Spelling] = {name: name + slots for name, slots in _SLOTS.items()}
