"""Attention ops that Paddle runs only on a GPU. Their answers are computed by definition."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import DIALECT, case, floats
from tests.op_cases.stand_ins import replaced_by, stand_in

Q, K, V = floats(2, 3, 2, 4), floats(2, 5, 2, 4), floats(2, 5, 2, 6)
PACKED = floats(1, 5, 2, 4), floats(1, 8, 2, 4), floats(1, 8, 2, 4, seed=1)
HEADS_FIRST = floats(2, 4, 3, 2), floats(2, 2, 3, 2), floats(2, 2, 3, 2, seed=1)
OPTIONAL = ("bias", "cu_seqlens_q", "cu_seqlens_k", "causal_diagonal", "seqlen_k")


def int32(*values):
    return np.array(values, "int32")


def attend(q, k, v, bias=0.0, scale=None, diagonal=None):
    scores = paddle.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[3] ** -0.5) + bias
    if diagonal is not None:
        scores += paddle.triu(paddle.full(scores.shape[2:], -1e30), diagonal + 1)
    return paddle.einsum("bhqk,bkhd->bqhd", F.softmax(scores), v)


def packed(q, k, v, q_starts, k_starts, diagonals=None, counts=None, scale=None):
    parts = []
    for n in range(len(q_starts) - 1):
        start = int(k_starts[n])
        keys = slice(start, int(k_starts[n + 1]) if counts is None else start + int(counts[n]))
        queries = q[:, int(q_starts[n]) : int(q_starts[n + 1])]
        diagonal = None if diagonals is None else int(diagonals[n])
        parts.append(attend(queries, k[:, keys], v[:, keys], scale=scale, diagonal=diagonal))
    return paddle.concat(parts, 1)


def unpadded(q, k, v, *starts, diagonals=None):
    return packed(q[None], k[None], v[None], *starts, diagonals, scale=0.3)[0]


def padded(q, k, v, q_counts, k_counts, mask, diagonal=None):
    result = np.zeros(q.shape, "float32")
    q, k, v = (x.repeat_interleave(4 // x.shape[1], 1).transpose([0, 2, 1, 3]) for x in (q, k, v))
    for n in range(len(q)):
        row, queries, keys = slice(n, n + 1), q_counts[n].item(), k_counts[n].item()
        operands = q[row, :queries], k[row, :keys], v[row, :keys], mask[row, :, :queries, :keys]
        result[n, :, :queries] = attend(*operands, 0.7, diagonal)[0].numpy().transpose(1, 0, 2)
    return paddle.to_tensor(result)


def gpu_case(by_definition, rewrite, *inputs, **options):
    def function(*given):
        return by_definition(*given) if paddle.in_dynamic_mode() else stand_in(given, given[:1])

    return case(lambda *given: function(*given), *inputs, rewrite=rewrite, **options)


def efficient(*given, **attributes):
    operands = {"query": 0, "key": 1, "value": 2}
    operands |= {slot: 3 + given.index(slot) if slot in given else None for slot in OPTIONAL}
    defaults = {"max_seqlen_q": -1, "max_seqlen_k": -1, "causal": False, "dropout_p": 0.0}
    defaults |= {"scale": -1.0, "is_test": True}
    if DIALECT == "paddle3":  # There the longest lengths are operands, which nothing reads.
        operands |= {"max_seqlen_q": 0, "max_seqlen_k": 0}
        del defaults["max_seqlen_q"], defaults["max_seqlen_k"]
    return replaced_by("memory_efficient_attention", operands, ["output"], **defaults | attributes)


def flash_unpadded(causal):
    operands = {"q": 0, "k": 1, "v": 2, "cu_seqlens_q": 3, "cu_seqlens_k": 4}
    attributes = {"max_seqlen_q": 5, "max_seqlen_k": 5, "scale": 0.3, "causal": causal}
    return replaced_by("flash_attn_unpadded", operands, ["out"], **attributes)


def variable(causal):
    slots = ("query", "key", "value", "seq_lens", "kv_seq_lens", "mask")
    operands = {slot: n for n, slot in enumerate(slots)}
    attributes = {"scale": 0.7, "causal": causal, "pre_cache_length": 0}
    return replaced_by(
        "variable_length_memory_efficient_attention", operands, ["out"], **attributes
    )


CASES = {
    "plain": gpu_case(
        attend, efficient(is_test=False), Q, K, V, dynamic=(0, 1), more=[(K, Q, V[:, :3])]
    ),
    "biased": gpu_case(
        lambda *given: attend(*given, scale=0.2),
        efficient("bias", scale=0.2, dropout_p=0.5),
        *(Q, K, V, floats(2, 1, 3, 5)),
        dynamic="all",
    ),
    "causal": gpu_case(
        lambda *given: attend(*given, diagonal=0),
        *(efficient(causal=True), Q, K, V),
        dynamic=(0, 1),
        more=[(K, Q, V[:, :3])],
    ),
    "all_dropped_in_training": gpu_case(
        lambda *given: attend(*given) * 0, efficient(dropout_p=1.0, is_test=False), Q, K, V
    ),
    "packed": gpu_case(
        packed,
        efficient(*OPTIONAL[1:3]),
        *(*PACKED, int32(0, 2, 5), int32(0, 5, 8)),
        bad=[(*PACKED, int32(0, 2, 5), starts) for starts in (int32(0, 5, 9), int32(0, 8))],
    ),
    "packed_with_offsets": gpu_case(
        packed,
        efficient(*OPTIONAL[1:], causal=True),
        *(*PACKED, int32(0, 2, 5), int32(0, 4, 8), int32(2, 1), int32(3, 4)),
    ),
    "unpadded": gpu_case(
        unpadded, flash_unpadded(False), *(x[0] for x in PACKED), int32(0, 2, 5), int32(0, 5, 8)
    ),
    "unpadded_causal": gpu_case(
        lambda *given: unpadded(*given, diagonals=[0, 0]),
        flash_unpadded(True),
        *(*(x[0, :5] for x in PACKED), int32(0, 2, 5), int32(0, 2, 5)),
        bad=[(*(x[0] for x in PACKED), int32(0, 2, 5), int32(0, 5, 8))],
    ),
    "variable_lengths": gpu_case(
        padded,
        variable(False),
        *(*HEADS_FIRST, int32([2], [3]), int32([3], [1]), floats(2, 1, 4, 4)),
        bad=[(*HEADS_FIRST, int32([2], [4]), int32([3], [1]), floats(2, 1, 4, 4))],
    ),
    "variable_lengths_causal": gpu_case(
        lambda *given: padded(*given, diagonal=0),
        variable(True),
        *(*HEADS_FIRST, int32([2], [3]), int32([2], [3]), floats(2, 1, 3, 3)),
    ),
}
