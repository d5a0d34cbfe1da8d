"""Less travelled parts of the public API, and ops that only Paddle 1 wrote."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn

from tests.op_cases.case import case, floats, ints, layer_case, op_without_kernel, raw_op


def complex_functions(x, y):
    z = paddle.complex(x, y)
    results = [z.sqrt(), z.log(), z.sin(), z.cos(), z.tanh(), z.reciprocal(), z**2, z**0.3]
    return [paddle.as_real(each) for each in (*results, z.cumsum(1))]


def along_a_given_axis(x, y, index, axis):
    return [
        paddle.concat([x, y], axis),
        paddle.split(x, 2, axis),
        paddle.split(x, [1, -1], axis),
        paddle.gather(x, index, axis),
        paddle.argmax(x, axis),
        paddle.argmin(x, axis, keepdim=True),
    ]


class EmptyBatch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norms = nn.Sequential(nn.LayerNorm(6), nn.BatchNorm1D(4), nn.GroupNorm(2, 4))
        self.lstm, self.gru = nn.LSTM(6, 2, 2), nn.GRU(6, 2)

    def forward(self, x):
        return self.norms(x), self.lstm(x), self.gru(x)


def removed_op(name, inputs, output, expected, **attributes):
    """An op that this Paddle no longer has, and what Paddle 1.8.5 computes for it."""
    if paddle.in_dynamic_mode():
        return expected
    return op_without_kernel(name, inputs, output, expected, **attributes)


def with_attributes(op_type, attributes):
    """Put integer attributes into the file, since Paddle drops unknown ones as it saves."""

    def rewrite(prefix):
        from paddle.base.proto import framework_pb2

        path = Path(f"{prefix}.pdmodel")
        program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
        (op,) = (op for op in program.blocks[0].ops if op.type == op_type)
        for name, value in attributes.items():
            op.attrs.add(name=name, type=framework_pb2.INT, i=value)
        path.write_bytes(program.SerializeToString())

    return rewrite


def cos_sim(x, y):
    expected = nn.functional.cosine_similarity(x, y).unsqueeze(1)
    return removed_op("cos_sim", {"X": x, "Y": y}, "Out", expected)


def grown_like(x, y):
    padded = paddle.concat([y, paddle.full_like(y, 1.5)], 1)
    return [
        removed_op("expand_as", {"X": y, "target_tensor": x}, "Out", y.tile([1, 2])),
        removed_op("pad_constant_like", {"X": x, "Y": y}, "Out", padded, pad_value=1.5),
    ]


def lstm_unit(x, before):
    admit, forget, emit, _ = x.sigmoid().split(4, 1)
    cell = forget * before + admit * x[:, 6:].tanh()
    return [
        removed_op("lstm_unit", {"X": x, "C_prev": before}, slot, expected)
        for slot, expected in (("C", cell), ("H", emit * cell.tanh()))
    ]


def old_op(name, *operands, **attributes):
    return raw_op(name, dict(zip("XY", operands, strict=False)), {"Out": "float32"}, **attributes)


X, INDEX = floats(2, 4, 6), ints(3, low=0, high=2)
BOXES = np.float32([[0, 0, 2, 3], [1, 1, 4, 2], [5, 5, 5, 5], [2.5, 0, 3, 9]])
OLD = {"only": "paddle2", "oracle": "saved"}

CASES = {
    "complex_functions": case(
        lambda x, y: complex_functions(x, y),
        np.float32([[-4, 1e-3, 0.5, -1], [2, -3, 12, 0]]),
        np.float32([[0, 2, -1.5, -1e-3], [0, 0.5, 1, 1]]),
        only="paddle3",
        atol=1e-4,
    ),
    "axis_as_an_input": case(
        lambda *inputs: along_a_given_axis(*inputs),
        *(X, floats(2, 1, 6), INDEX, np.int64([1])),
        dynamic=["all", "all", "all", ()],
        more=((X, floats(3, 4, 6), INDEX, np.int64([0])), (X, X, INDEX, np.int64([2]))),
        bad=((X, X, INDEX, np.int64([3])), (X, floats(2, 6, 4), INDEX, np.int64([0]))),
    ),
    # Paddle saves the dynamic size as -1, and then cannot run the program either.
    "clip_between_crossed_bounds": case(
        lambda x, index: paddle.take(x, index, mode="clip"),
        *(X, INDEX),
        only="paddle2",
        refused="minimum 0 is above its maximum -2",
    ),
    "cos_sim": case(
        lambda x, y: cos_sim(x, y),
        *(floats(3, 4), floats(3, 4, seed=1)),
        more=((floats(3, 4), floats(1, 4)),),
        rewrite=with_attributes("cos_sim", {"@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@": 1}),
        only="paddle2",
    ),
    "grown_like": case(
        lambda x, y: grown_like(x, y),
        *(floats(3, 4), floats(3, 2)),
        dynamic="all",
        bad=((floats(3, 4), floats(3, 5)),),
        only="paddle2",
    ),
    "lstm_unit": case(lambda x, c: lstm_unit(x, c), floats(3, 8), floats(3, 2), only="paddle2"),
    "trace_by_dim": case(
        lambda x: removed_op("trace", {"Input": x}, "Out", x.trace(0, 1, 2)),
        X,
        rewrite=with_attributes("trace", {"dim1": 1, "dim2": 2}),
        only="paddle2",
    ),
    "iou_similarity": case(
        lambda x, y: [old_op("iou_similarity", x, y, box_normalized=n) for n in (True, False)],
        *(BOXES, BOXES[1:]),
        **OLD,
    ),
    "add_position_encoding": case(
        lambda x: [
            old_op("add_position_encoding", n, alpha=0.5, beta=2.0) for n in (x, x[..., :2])
        ],
        X,
        dynamic=(0, 1),
        **OLD,
    ),
    "empty_batch": layer_case(EmptyBatch, X, more=((X[:0],),), only="paddle3"),
}
