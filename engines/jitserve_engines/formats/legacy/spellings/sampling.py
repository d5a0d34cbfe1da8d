"""Sampling, patches and channel shuffles."""

from dataclasses import replace

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule
from jitserve_engines.program import Op


def _grid_sampler(op: LegacyOp) -> list[Op]:
    """Paddle 2 rounds a position half-way between two pixels away from zero."""
    sample = apply_rule(op, "grid_sample(X, Grid) -> Output")
    return [replace(sample, attributes={**sample.attributes, "ties_to_even": False})]


SPELLINGS: dict[str, Spelling] = {
    "grid_sampler": _grid_sampler,
    "affine_grid": "affine_grid(Theta, OutputShape|output_shape) -> Output",
    "unfold": "unfold(X) -> Y",
    "fold": "fold(X) -> Y",
    "deformable_conv": "deformable_conv(Input, Offset, Filter, Mask) -> Output",
    "deformable_conv_v1": "deformable_conv(Input, Offset, Filter) -> Output",
}
