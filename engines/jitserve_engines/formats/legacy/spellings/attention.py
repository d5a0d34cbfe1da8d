"""Attention."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "flash_attn": "flash_attn(q, k, v, fixed_seed_offset, attn_mask) -> out, softmax",
    "flash_attn_unpadded": (
        "flash_attn_unpadded(q, k, v, cu_seqlens_q, cu_seqlens_k, fixed_seed_offset, attn_mask)"
        " -> out, softmax"
    ),
    "memory_efficient_attention": (
        "memory_efficient_attention(query, key, value, bias, cu_seqlens_q, cu_seqlens_k,"
        " causal_diagonal, seqlen_k, MaxSeqlenQTensor, MaxSeqlenKTensor) -> output"
    ),
    "variable_length_memory_efficient_attention": (
        "variable_length_memory_efficient_attention(query, key, value, seq_lens, kv_seq_lens, mask)"
        " -> out"
    ),
    "fused_softmax_mask": "fused_softmax_mask(X, Mask) -> Out",
}
