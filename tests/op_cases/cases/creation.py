import numpy as np
import paddle

from tests.op_cases.case import bools, case, floats, ints, raw_op

EXACT = {"rtol": 1e-13, "atol": 0}
LEGACY = {"only": "paddle2", "oracle": "saved"}
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
FLOAT32 = 5


def scalar(value, dtype="int64"):
    return np.array(value, dtype)


CASES = {
    "full": case(
        lambda x: [
            x,
            *(paddle.full([2], 1, dtype) for dtype in DTYPES),
            *(paddle.full([], value) for value in (float("inf"), float("-inf"), float("nan"))),
            paddle.full([1], 2**53 - 1, "int64"),
            paddle.full([2], 0.1, "float64"),
            paddle.full([0, 2], 3, "int32"),
            paddle.full([20, 20], -1.5),
            paddle.zeros([2, 1], "int64"),
            paddle.ones([2], "bool"),
        ],
        floats(2),
        **EXACT,
    ),
    "full_of_large_int64": case(
        lambda x: [x + paddle.full([1], 2**62 + 1, "int64")], ints(2), **LEGACY
    ),
    "full_with_tensors": case(
        lambda x, size, value: [
            paddle.full(paddle.shape(x), 2.0),
            paddle.full([paddle.shape(x)[0], 2, size], 7, "int64"),
            paddle.full([2, 2], value),
            paddle.full([size], value, "int32"),
            paddle.zeros([size, 3]),
            paddle.shape(paddle.empty([size, 2])),
        ],
        *(floats(2, 3), scalar(4, "int32"), scalar(2.5, "float32")),
        more=[(floats(1, 3), scalar(1, "int32"), scalar(-1, "float32"))],
        oracle="saved",
    ),
    "full_like": case(
        lambda x, n: [
            paddle.full_like(x, 0.5),
            paddle.full_like(x, 3, "int32"),
            paddle.full_like(x, float("-inf")),
            paddle.zeros_like(n),
            paddle.ones_like(n, "bool"),
            paddle.ones_like(x.sum()),
            paddle.shape(paddle.empty_like(x)).astype("int64"),
        ],
        *(floats(2, 3), ints(2)),
        more=[(floats(5, 3), ints(1))],
    ),
    "empty_like": case(
        lambda x: paddle.shape(paddle._C_ops.empty_like(x, x.dtype, paddle.CPUPlace())),
        floats(2, 3),
        only="paddle3",
    ),
    "assign": case(
        lambda x: [
            paddle.assign(x),
            x.clone(),
            x.detach() + 1,
            paddle.assign(np.array([[1.5, -2]], "float32")),
            paddle.assign(np.array([2**52 + 1, -3])),
            paddle.assign(np.array([1, 2], "int32")),
            paddle.assign(np.array([True, False])),
            paddle.to_tensor([1.0, 2.0]) + x,
            paddle.assign(x, paddle.zeros([2])),
        ],
        floats(2),
    ),
    "cast": case(
        lambda x, n, b: [y.astype(dtype) for y in (x, n, b) for dtype in DTYPES],
        (floats(2, 4, low=0, high=400) * bools(2, 4)).round() / 4,
        ints(2, 4, low=-300, high=300),
        bools(3),
    ),
    "cast_truncates": case(
        lambda x: [x.astype("int32"), x.astype("int64"), x.astype("bool")],
        np.array([-1.9, -0.5, 0, 0.5, 2.999, 1e9]),
    ),
    "arange": case(
        lambda x, n: [
            paddle.arange(5),
            paddle.arange(7, -3, -3, "int32"),
            paddle.arange(0, 1, 0.25, "float32"),
            paddle.arange(0.5, 4.2, 0.7, "float64"),
            paddle.arange(4, dtype="float32"),
            paddle.arange(300),
            paddle.arange(0, 0.3, 0.1, "float32"),
            paddle.arange(0, 0.6, 0.2, "float32"),
            paddle.arange(0, 2.1, 0.3, "float32"),
            paddle.arange(1, 1.3, 0.1, "float32"),
            paddle.arange(1, 1.3, 0.1, "float64"),
            paddle.arange(0.5, 6.5, 1.5, "int64"),
            paddle.arange(-100, 100, 0.1, "float32"),
            paddle.arange(paddle.shape(x)[0]),
            paddle.arange(1, n, 2),
            paddle.arange(n, dtype="float32"),
        ],
        *(floats(3), scalar(8)),
        more=[(floats(1), scalar(2))],
        oracle="saved",
    ),
    "arange_with_inexact_steps": case(
        lambda start, end, step: paddle.arange(start, end, step, "float32"),
        *(scalar(value, "float32") for value in (0, 1, 0.1)),
        more=[
            tuple(scalar(value, "float32") for value in bounds)
            for bounds in [
                (0, 0.3, 0.1),
                (1, 1.3, 0.1),
                (0, 0.6, 0.2),
                (1, -1, -0.4),
                (0, 2.1, 0.3),
            ]
        ],
    ),
    "inclusive_range": case(
        lambda x: [
            x,
            *(
                paddle.range(0, end, step)
                for end, step in [(1, 0.25), (0.3, 0.1), (0.9, 0.3), (2.1, 0.3), (1, 0.1), (1, 0.3)]
            ),
            paddle.range(7, -3, -5, dtype="int64"),
        ],
        floats(1),
        only="paddle3",
    ),
    "linspace": case(
        lambda n, end: [
            paddle.linspace(0, 1, 7),
            paddle.linspace(-3, 10, 5, "int32"),
            paddle.linspace(10, -3, 6, "int64"),
            paddle.linspace(2, 5, 1),
            paddle.linspace(-1, end, n),
            paddle.linspace(0.5, 2, 4, "float64"),
            paddle.logspace(0, 3, 4),
            paddle.logspace(0, end, n, 2.0),
        ],
        *(np.array([5], "int32"), np.array([2.5], "float32")),
        more=[(np.array([1], "int32"), np.array([-4], "float32"))],
        dynamic=(),
    ),
    "eye_and_triangles": case(
        lambda x, n: [
            x,
            paddle.eye(3),
            paddle.eye(2, 4, "int64"),
            paddle.eye(n),
            paddle.eye(2, n, "float64"),
            paddle.tril_indices(4, 3, -1),
            paddle.triu_indices(3, 4, 1, "int32"),
        ],
        *(floats(1), np.array([3])),
        dynamic=(),
        oracle="saved",
    ),
    "legacy_fills": case(
        lambda x: [
            *raw_op(
                "fill_constant_batch_size_like",
                {"Input": x},
                {"Out": "float32"},
                shape=[2, -1],
                output_dim_idx=1,
                value=1.5,
                dtype=FLOAT32,
            ),
            *raw_op("fill_zeros_like", {"X": x}, {"Out": "float32"}),
            *raw_op("fill_any", {"X": x}, {"Out": "float32"}, value=2.5),
            *raw_op("share_data", {"X": x}, {"Out": "float32"}),
            *raw_op("memcpy", {"X": x}, {"Out": "float32"}, dst_place_type=0),
            *raw_op("memcpy_d2h", {"X": x}, {"Out": "float32"}, dst_place_type=0),
        ],
        floats(3, 2),
        more=[(floats(1, 2),)],
        **LEGACY,
    ),
}
