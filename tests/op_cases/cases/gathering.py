import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats, ints, raw_op

X = floats(3, 4, 5)
IDS = np.array([2, 0, 2, 1])
GRID = ints(3, 2, low=0, high=3)


def gathers(x, ids):
    return [
        *(paddle.gather(x, ids, axis) for axis in (0, 1, 2)),
        paddle.gather(x, ids.unsqueeze(1)),
        paddle.gather(x, ids[0], 1),
        paddle.gather(x, ids.astype("int32"), paddle.full([1], 1, "int32")),
        paddle.index_select(x, ids, -1),
        paddle.gather_nd(x, ids.reshape([-1, 2])),
        paddle.gather_nd(x, ids.reshape([-1, 2, 1]).astype("int32")),
        paddle.gather_nd(x, ids[:3]),
    ]


def indexed(x, ids, grid):
    return [
        *(x[ids], x[:, ids], x[:, :, grid], x[ids, ids], x[ids, :, ids], x[1, ids], x[:, ids, 1:3]),
        *(x[[0, 2]], x[:, [1, 3]], x[grid, grid[:1]], x[::2, ids]),
    ]


CASES = {
    "gather": case(lambda x, ids: gathers(x, ids), X, IDS, bad=[(X, IDS + 1)]),
    "gather_dynamic": case(
        lambda x, ids: gathers(x, ids), ints(3, 4, 5) * 2**55, IDS, dynamic="all"
    ),
    "gather_from_the_end_or_nothing": case(
        lambda x, ids: [paddle.gather(x, ids), paddle.index_select(x, ids, 1), x[ids, ids]],
        X,
        np.array([-1, 0, -3]),
        more=[(X, IDS[:0])],
        only="paddle3",
    ),
    "index_with_tensors": case(
        lambda x, ids, grid: indexed(x, ids, grid), X, IDS, GRID, dynamic=[(0,), (), ()]
    ),
    "index_with_masks": case(
        lambda x, rows: [
            *(x[x > 0], x[rows], x[x[:, :, 0] > 0], x[:, x[0, :, 0] > -1], x[rows, 1]),
            paddle.masked_select(x, x > 1),
            paddle.masked_select(x, x[0] > 1),
        ],
        X,
        np.array([True, False, True]),
        dynamic=(),
    ),
    "mask_selects_nothing": case(
        lambda x: [paddle.masked_select(x, x > 0), x[x[:, 0] > 0]],
        floats(4, 2),
        more=[(floats(3, 2, high=-1),)],
    ),
    "along_an_axis": case(
        lambda x, ids: [
            paddle.take_along_axis(x, ids, 1),
            paddle.take_along_axis(x, ids[:, :1], -1),
            paddle.take_along_axis(x, ids[:1, :1], 0),
            paddle.index_sample(x, ids),
            paddle.take(x, ids),
        ],
        floats(3, 4),
        GRID,
        dynamic=(),
        bad=[(floats(3, 4), GRID - 3), (floats(3, 4), GRID + 4)],
    ),
    "along_an_axis_dynamic": case(
        lambda x, ids: [paddle.take_along_axis(x, ids, 1), paddle.index_sample(x, ids)],
        floats(3, 4),
        GRID.astype("int32"),
        more=[(floats(1, 4), GRID[:1].astype("int32"))],
    ),
    "multiplex": case(
        lambda x, y, ids: paddle.multiplex([x, y, -x], ids),
        floats(4, 2),
        floats(4, 2, seed=1),
        IDS[:, None].astype("int32"),
    ),
    "one_hot": case(
        lambda ids: [F.one_hot(ids, 3), F.one_hot(ids[0, 0].astype("int32"), 5)],
        GRID,
        bad=[(GRID + 3,), (GRID - 3,)],
    ),
    "one_hot_by_input": case(
        lambda ids, count: F.one_hot(ids, count), IDS, np.array([4], "int32"), dynamic=[(0,), ()]
    ),
    "sequence_mask": case(
        lambda lengths: [
            F.sequence_mask(lengths),
            F.sequence_mask(lengths, 2, "float32"),
            F.sequence_mask(lengths.astype("int32"), paddle.shape(lengths)[0], "bool"),
            F.sequence_mask(lengths.astype("float32") - 0.5, 4, "int32"),
        ],
        GRID,
        more=[(GRID[:1] + 3,)],
    ),
    "shard_index": case(
        lambda ids: [paddle.shard_index(ids, 10, 3, 1), paddle.shard_index(ids, 10, 2, 0, -7)],
        np.arange(10)[:, None],
        bad=[(np.array([[10]]),)],
    ),
    "old_one_hot": case(
        lambda ids: raw_op("one_hot_v2", {"X": ids}, {"Out": "float32"}, depth=3, dtype=5),
        IDS,
        only="paddle2",
        oracle="saved",
    ),
}
