import numpy as np
import paddle

from tests.op_cases.case import case, floats, ints
from tests.op_cases.cases.slicing import assigned

X = floats(4, 3)
IDS = np.array([2, 0, 2, 1, 2])
ROWS = floats(5, 3)
GRID = ints(4, 3, low=0, high=3)
SOURCES = np.array([0, 1, 3, 3, 2])
POOLS = ("sum", "mean", "max", "min")


def scatters(x, ids, rows):
    pairs = paddle.stack([ids, ids], -1)
    return [
        paddle.scatter(x, ids, rows),
        paddle.scatter(x, ids.astype("int32"), rows, overwrite=False),
        paddle.scatter(x, ids.unsqueeze(1), rows),
        paddle.scatter(x, ids[0], rows[0]),
        paddle.scatter_nd_add(x, ids.unsqueeze(1), rows),
        paddle.scatter_nd_add(x, pairs, rows[:, 0]),
        paddle.index_add(x, ids, 0, rows),
        paddle.index_add(x.t(), ids, -1, rows.t()),
        paddle.index_put(x, (ids,), rows),
        paddle.index_put(x, (ids, ids), rows[:, 0], accumulate=True),
    ]


def assignments(x, ids):
    at = np.s_
    return assigned(
        x,
        (at[ids], 1.5),
        (at[:, ids], x[:, :1]),
        (at[ids, ids], x[0, 0]),
        (at[[0, -1]], x[1]),
        (at[1:, [2, 0]], x[1:, :2]),
        (at[1, [0, 2]], 3.0),
        (at[x > 0], 0.0),
        (at[x[:, 0] > 0], -1.0),
        (at[x[:, 0] > 0], x[0]),
        (at[:, x[0] > 0], 4.0),
    )


def puts(x, ids, values):
    return [
        paddle.put_along_axis(x, ids, values, axis, reduce, include_self)
        for reduce in ("assign", "add", "multiply", "mean", "amax", "amin")
        for axis, include_self in ((0, True), (-1, False))
    ]


CASES = {
    "scatter": case(
        lambda x, ids, rows: scatters(x, ids, rows),
        X,
        IDS,
        ROWS,
        bad=[(X, IDS + 2, ROWS), (X, IDS, ROWS[:2])],
    ),
    "scatter_dynamic": case(
        lambda x, ids, rows: scatters(x, ids, rows),
        ints(4, 3) * 2**50 + 1,
        IDS,
        ints(5, 3),
        dynamic="all",
    ),
    "scatter_nothing": case(
        lambda x, ids, rows: [
            paddle.scatter(x, ids, rows),
            paddle.index_put(x, (ids,), rows),
        ],
        X,
        IDS,
        ROWS,
        more=[(X, IDS[:0], ROWS[:0])],
        only="paddle3",
    ),
    "assign_with_tensors": case(
        lambda x, ids: assignments(x, ids), X, IDS[:2], more=[(floats(6, 3), IDS)], oracle="saved"
    ),
    "assign_to_a_mask": case(
        lambda x: assigned(x, (x > 0, x[x > 0] * 2)), X, more=[(-np.abs(X),)], only="paddle3"
    ),
    "fill": case(
        lambda x, ids: [
            paddle.masked_fill(x, x > 0, float("-inf")),
            paddle.masked_fill(x, x[:1] > 0, x[0, 0]),
            paddle.masked_fill(ids, ids > 1, 7),
            paddle.index_fill(x, ids, 1, 2.0),
            paddle.scatter_nd(ids.unsqueeze(1), ids, [4]),
        ],
        X,
        IDS,
    ),
    "put_along_axis": case(
        lambda x, ids, values: [
            puts(x, ids, values),
            paddle.put_along_axis(x, ids[:1], values[0, 0], 0),
            paddle.put_along_axis(x, ids[:2, :2], values, 1, broadcast=False),
        ],
        X,
        GRID,
        floats(4, 3, seed=1),
        dynamic=(),
        bad=[(X, GRID + 3, X)],
    ),
    "put_along_axis_integers": case(
        lambda x, ids, values: puts(x, ids, values),
        ints(4, 3),
        GRID,
        ints(4, 3, seed=1),
        dynamic=(),
    ),
    "segments": case(
        lambda x, ids: [getattr(paddle.geometric, f"segment_{pool}")(x, ids) for pool in POOLS],
        ROWS,
        np.array([0, 0, 2, 2, 3]),
        more=[(X, np.array([1, 1, 1, 4]))],
        bad=[(ROWS, IDS)],
    ),
    "segments_of_integers": case(
        lambda x, ids: [
            paddle.geometric.segment_mean(x, ids),
            paddle.geometric.segment_max(x, ids),
        ],
        ints(5, 3),
        np.array([0, 0, 2, 2, 2]),
    ),
    "messages": case(
        lambda x, edges, sources, targets: [
            [paddle.geometric.send_u_recv(x, sources, targets, pool) for pool in POOLS],
            paddle.geometric.send_u_recv(x, sources, targets, out_size=6),
            paddle.geometric.send_ue_recv(x, edges, sources, targets, "mul", "mean"),
            paddle.geometric.send_ue_recv(x, edges[:, 0], sources, targets, "sub", "max", 3),
            paddle.geometric.send_uv(x, x[:, :1], sources, targets, "add"),
        ],
        X,
        ROWS,
        SOURCES,
        IDS,
        bad=[(X, ROWS, SOURCES + 1, IDS), (X, ROWS, SOURCES, IDS - 1)],
    ),
}
