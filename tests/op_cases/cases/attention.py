import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.op_cases.case import bools, case, floats, layer_case, op_without_kernel


class Cached(nn.Layer):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiHeadAttention(4, 2)

    def forward(self, x, keys, values):
        out, cache = self.attention(x, cache=nn.MultiHeadAttention.Cache(keys, values))
        return out, cache.k, cache.v


def causal_mask(steps):
    return paddle.to_tensor(np.triu(np.full((steps, steps), -np.inf, "float32"), 1))


def by_definition(q, k, v, mask):
    k, v = (each.repeat_interleave(q.shape[2] // k.shape[2], 2) for each in (k, v))
    scores = paddle.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[3] ** 0.5
    return paddle.einsum("bhqk,bkhd->bqhd", F.softmax(scores + mask), v)


def flash(q, k, v, mask):
    if paddle.in_dynamic_mode():
        return [by_definition(q, k, v, each) for each in (mask, causal_mask(3))]
    inputs, options = {"q": q, "k": k, "v": v}, {"dropout": 0.5, "is_test": True}
    return [
        op_without_kernel("flash_attn", {**inputs, "attn_mask": mask}, "out", q, **options),
        op_without_kernel("flash_attn", inputs, "out", q, causal=True, **options),
    ]


def masked_softmax(x, mask):
    if paddle.in_dynamic_mode():
        return F.softmax(x + mask), F.softmax(x + causal_mask(3))
    return (
        op_without_kernel("fused_softmax_mask", {"X": x, "Mask": mask}, "Out", x),
        op_without_kernel("fused_softmax_mask_upper_triangle", {"X": x}, "Out", x),
    )


X, MEMORY, HEADS = floats(2, 3, 4), floats(2, 5, 4), floats(2, 3, 4, 2)

CASES = {
    "multi_head": layer_case(
        lambda: nn.MultiHeadAttention(4, 2, dropout=0.2, vdim=3, need_weights=True),
        *(X, MEMORY, floats(2, 5, 3), bools(2, 1, 3, 5) | (np.arange(5) == 0)),
        dynamic=[(0, 1), (0, 1), (0, 1), (0, 2, 3)],
    ),
    "cached": layer_case(
        Cached, X, floats(2, 2, 4, 2), floats(2, 2, 4, 2, seed=1), dynamic=[(0, 1), (0, 2), (0, 2)]
    ),
    "transformer": layer_case(
        lambda: nn.Transformer(4, 2, 1, 1, 8, activation="gelu", normalize_before=True),
        *(MEMORY, X, floats(5, 5), floats(3, 3)),
        dynamic=(0, 1),
        more=((X[:1], MEMORY[:1], floats(3, 3), floats(5, 5)),),
    ),
    "scaled_dot_product": case(
        lambda q, k, mask: [
            F.scaled_dot_product_attention(q, k, -k),
            F.scaled_dot_product_attention(q, k, -k, is_causal=True),
            F.scaled_dot_product_attention(q, k, -k, mask),
            F.scaled_dot_product_attention(q, k, -k, mask > -1.5),
        ],
        *(HEADS, floats(2, 3, 4, 2, seed=1), floats(2, 1, 3, 3)),
        only="paddle3",
    ),
    "flash": case(
        lambda *inputs: flash(*inputs),
        *(HEADS, floats(2, 3, 2, 2), floats(2, 3, 2, 2, seed=1), floats(2, 1, 3, 3)),
        only="paddle2",
    ),
    "masked_softmax": case(
        lambda x, mask: masked_softmax(x, mask),
        floats(1, 2, 3, 3),
        floats(1, 1, 3, 3),
        only="paddle2",
    ),
}
