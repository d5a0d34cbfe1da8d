"""What the releases of Paddle compute differently. Each of them stores this family."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import RELEASE, WRITER, case, floats

NAN, INF = np.nan, np.inf
EXACT = {"oracle": "saved", "rtol": 0, "atol": 0}


def f32(*values):
    return np.array(values, "float32")


def i64(*values):
    return np.array(values, "int64")


def taken_since(release, *samples):
    """Inputs that the earlier releases refuse, or for which they have no certain answer."""
    return {"more" if release <= RELEASE else "bad": samples}


def on_the_edge(x):
    rounded = [paddle.round(x, decimals=n) for n in (1, -1)] if RELEASE >= (3, 0) else []
    return [paddle.round(x), F.hardshrink(x), paddle.angle(x), paddle.digamma(x), *rounded]


def in_a_branch(x):
    if x.sum() > 0:  # noqa: SIM108
        x = paddle.round(x)
    else:
        x = x * 2
    return x


def pairs(row, table):
    functions = (paddle.maximum, paddle.minimum, paddle.heaviside)
    operands = [(row, table), (table, row), (table, table.T), (table, paddle.full([], 0.5))]
    return [function(*each) for function in functions for each in operands]


def resized(x):
    return [
        F.interpolate(x[:, :, 0, 0], [1], mode="linear", data_format="NCW"),
        F.interpolate(x, [1, 3, 2], mode="trilinear", data_format="NCDHW"),
        F.interpolate(x, scale_factor=0.4, mode="trilinear", data_format="NCDHW"),
        F.interpolate(x[:, :, 0], [1, 2], mode="bilinear"),
        F.interpolate(x[:, :, 0], [2, 1], mode="bicubic"),
    ]


def backwards(x):
    y = x.clone()
    y[:, ::-1] = x
    ends = [paddle.strided_slice(x, [1], [3], [end], [-1]) for end in (-1, -100)]
    return [x[:, ::-1], y, *ends]


def added_in_paddle3(x, n):
    return [
        paddle.copysign(x, -x),
        paddle.gammaln(x.abs()),
        paddle.gammaincc(x.abs(), x.exp()),
        paddle.incubate.nn.functional.swiglu(x, x + 1),
        paddle.baddbmm(x[0], x[0], x[0], beta=0.5, alpha=2.0),
        paddle.reduce_as(x, x[0, :, :1]),
        paddle.bitwise_left_shift(n, n + 1),
        paddle.bitwise_right_shift(n * 9, n),
        F.lp_pool2d(x, 2, 2),
        *F.fractional_max_pool2d(x, 2, random_u=0.3, return_mask=True),
        F.fractional_max_pool3d(x[None], 2, random_u=0.3),
    ]


def indexed(x, *indices):
    """Each op has indices of its own, so that a call can make any one of them fail."""
    a, b, c, d, e, f, g, h = indices
    return [
        paddle.gather(x, a),
        paddle.gather_nd(x, b[None]),
        paddle.index_select(x, c, 1),
        paddle.take_along_axis(x[:2], d[:, None], 1),
        paddle.scatter(x, e, x[:2] * 2),
        paddle.scatter_nd_add(x, f[:, None], x[:2]),
        paddle.index_add(x, g, 0, x[:2]),
        paddle.put_along_axis(x[:2], h[:, None], x[:2, :1], 1),
    ]


def with_negative_indices(position):
    return (TABLE, *(i64(-1 if n == position else 2, 0) for n in range(8)))


def each_with(special, plain, count):
    return [tuple(special if n == at else plain for n in range(count)) for at in range(count)]


TABLE = floats(3, 4)
EDGES = f32(NAN, INF, -INF, 0, 1, -2)
BETWEEN = f32(1.0007, 1.005, 1.9999, -1.0077, 0.99999, 65504, 65519, 7e4, 9e-8, -5e-8, 0, 3.4e38)
HALF_PIXELS = np.stack(np.meshgrid(*[np.arange(-5, 6, dtype="float32") / 4] * 2), -1)[None]
EXTREMES = (paddle.max, paddle.min, paddle.amax, paddle.amin)

CASES = {
    "halves_and_thresholds": case(
        on_the_edge, f32(-2.5, -0.5, 0.5, 1.5, 0.25, 25, 0, NAN), oracle="saved"
    ),
    "halves_in_a_branch": case(in_a_branch, f32(0.5, 2.5), **EXACT),
    "nan_and_order_of_operands": case(
        lambda row, table: pairs(row, table), EDGES, np.tile(EDGES[:, None], 6), dynamic=(), **EXACT
    ),
    "nan_among_extremes": case(
        lambda *xs: [function(x, 1) for function, x in zip(EXTREMES, xs, strict=True)],
        *[f32([1, INF, -INF], [NAN, NAN, NAN])] * 4,
        **taken_since((3, 0), *each_with(f32([3, NAN, 1]), f32([3, 2, 1]), 4)),
        **EXACT,
    ),
    "empty_mean": case(
        lambda x: x.mean(1),
        TABLE,
        dynamic="all",
        **taken_since((3, 1), (floats(2, 0),)),
    ),
    "negative_indices": case(
        lambda *inputs: indexed(*inputs),
        *with_negative_indices(None),
        dynamic=(),
        **taken_since((3, 0), *map(with_negative_indices, range(8))),
        **EXACT,
    ),
    "narrow_floats": case(
        lambda x, n: [
            each.astype(dtype).astype("float32")
            for each in (x, n)
            for dtype in ("float16", "bfloat16")
        ],
        np.concatenate([BETWEEN, EDGES, floats(200) * 10 ** floats(200, low=-9, high=5, seed=1)]),
        i64(259, 2051, -4099),
        **EXACT,
    ),
    "positions": case(
        lambda x, grid, table, n: [
            *resized(x),
            F.grid_sample(x[:, :, 0], grid, "nearest"),
            paddle.trace(table, 1, 1, 0),
            paddle.put_along_axis(n, paddle.zeros_like(n), n - 2, 0, "mean"),
            F.binary_cross_entropy_with_logits(table, table.abs(), None, "none", table.exp()),
        ],
        *(floats(1, 1, 4, 3, 5), HALF_PIXELS, TABLE, i64(-4, 3, -1)),
        dynamic=(),
        oracle="saved",
    ),
    "backward_slices": case(lambda x: backwards(x), TABLE, **EXACT),
}
if WRITER.endswith("pdmodel"):
    CASES["added_in_paddle3"] = case(
        lambda x, n: added_in_paddle3(x, n), floats(1, 3, 4, 4), i64(1, 2), dynamic=()
    )
if WRITER == "paddle2":
    CASES["negative_quotients"] = case(lambda x, y: [x // y, x % y], i64(-7, 7), i64(2, -2))
