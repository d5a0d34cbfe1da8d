"""Resizing."""

from dataclasses import replace

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule
from jitserve_engines.formats.program import Op


def _interpolate(op: LegacyOp) -> list[Op]:
    name = op.name.removesuffix("_v2")
    rule = f"{name}(X, OutSize, *SizeTensor, Scale, data_format=data_layout) -> Out"
    made = apply_rule(op, rule)
    # The first version uses a scale only to find the output's size.
    older = {"recompute_scale": name == op.name}
    method = {"interp_method": name.removesuffix("_interp")}
    return [replace(made, attributes={**method, **made.attributes, **older})]


SPELLINGS: dict[str, Spelling] = {
    f"{method}_interp{version}": _interpolate
    for method in ("nearest", "linear", "bilinear", "bicubic", "trilinear")
    for version in ("", "_v2")
}
