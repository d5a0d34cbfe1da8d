"""Attention."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "flash_attn": "flash_attn(q, k, v, fixed_seed_offset, attn_mask) -> out, softmax",
    "fused_softmax_mask": "fused_softmax_mask(X, Mask) -> Out",
}
