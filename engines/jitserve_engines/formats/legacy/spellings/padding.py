"""Padding."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "pad": "pad(X, pad_value) -> Out",
    "pad2d": "pad2d(X, Paddings|paddings) -> Out",
    "pad3d": "pad3d(X, Paddings|paddings, pad_value=value) -> Out",
}
