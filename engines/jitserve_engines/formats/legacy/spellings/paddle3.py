"""Ops that only Paddle 3 has, as it writes them into a `.pdmodel` when PIR is turned off."""

from jitserve_engines.formats.legacy.spelling import Spelling

_BINARY = ("bitwise_left_shift", "bitwise_right_shift", "copysign", "gammaincc", "swiglu")

SPELLINGS: dict[str, Spelling] = {
    **{name: f"{name}(x, y) -> out" for name in _BINARY},
    "baddbmm": "baddbmm(Input, X, Y, alpha=Alpha, beta=Beta) -> Out",
    "fractional_max_pool2d": "fractional_max_pool2d(x) -> out, mask",
    "fractional_max_pool3d": "fractional_max_pool3d(x) -> out, mask",
    "gammaln": "gammaln(x) -> out",
    "lp_pool2d": "lp_pool2d(x, KernelSizeTensor|*KernelSizeTensorList|kernel_size) -> out",
    "reduce_as": "reduce_as(x, target) -> out",
}
