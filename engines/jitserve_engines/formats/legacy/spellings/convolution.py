"""Convolutions."""

from jitserve_engines.formats.legacy.spelling import Spelling

_TRANSPOSED = "(Input, Filter, output_size) -> Output"

SPELLINGS: dict[str, Spelling] = {
    "conv2d": "conv2d(Input, Filter) -> Output",
    "conv3d": "conv3d(Input, Filter) -> Output",
    "depthwise_conv2d": "depthwise_conv2d(Input, Filter) -> Output",
    "conv2d_transpose": f"conv2d_transpose{_TRANSPOSED}",
    "conv3d_transpose": f"conv3d_transpose{_TRANSPOSED}",
    "depthwise_conv2d_transpose": f"depthwise_conv2d_transpose{_TRANSPOSED}",
    "row_conv": "row_conv(X, Filter) -> Out",
}
