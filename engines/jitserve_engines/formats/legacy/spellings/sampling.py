"""Sampling, patches and channel shuffles."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "grid_sampler": "grid_sample(X, Grid) -> Output",
    "affine_grid": "affine_grid(Theta, OutputShape|output_shape) -> Output",
    "unfold": "unfold(X) -> Y",
    "fold": "fold(X) -> Y",
    "deformable_conv": "deformable_conv(Input, Offset, Filter, Mask) -> Output",
    "deformable_conv_v1": "deformable_conv(Input, Offset, Filter) -> Output",
}
