import numpy as np
import paddle

from tests.op_cases.case import bools, case, floats, ints, raw_op

X = floats(2, 6, 4)
Y = floats(2, 6, 4, seed=1)


def splits(x):
    return [
        paddle.split(x, 3, axis=1),
        paddle.split(x, [1, -1, 2], axis=-2),
        paddle.split(x, [1, 3], axis=2),
        paddle.split(x, [paddle.shape(x)[2] - 1, 1], axis=2),
        paddle.chunk(x, 2, axis=-1),
        paddle.split(x, 1),
    ]


def repeats(x):
    return [
        x.tile([2]),
        x.tile([2, 1, 3]),
        x.tile([2, 1, 1, 1]),
        x.tile([1, 1, 1]),
        x.tile([paddle.shape(x)[0], 1, 2]),
        x.expand([-1, 3, -1]),
        x.expand([2, paddle.shape(x)[0], 2, -1]),
        x[:1].expand([paddle.shape(x)[0], -1, -1]),
        x.repeat_interleave(3, axis=2),
        x.repeat_interleave(2, axis=0),
    ]


def partial(name, parts, **attributes):
    return raw_op(name, {"X": parts}, {"Out": "float32"}, **attributes)


CASES = {
    "concat_and_stack": case(
        lambda x, y, flags, ids: [
            [paddle.concat([x, y, x], axis) for axis in (0, 1, -1)],
            [paddle.stack([x, y], axis) for axis in (0, 2, -1)],
            paddle.concat([x]),
            paddle.stack([x]),
            paddle.concat([x, y], paddle.full([1], 1, "int32")),
            paddle.stack([x[0, 0, 0], y[0, 0, 0]]),
            paddle.concat([flags, flags], 1),
            paddle.stack([ids, ids], 1),
        ],
        X,
        Y,
        bools(2, 2),
        ints(2) * 2**55,
    ),
    "concat_empty": case(
        lambda x, y: [paddle.concat([x, y]), paddle.concat([paddle.zeros([0, 3]), x])],
        floats(2, 3),
        floats(1, 3),
        more=[(floats(2, 3), floats(0, 3))],
    ),
    "split": case(lambda x: [splits(x), x.unbind(1), x.unbind(-1), paddle.unstack(x, -1)], X),
    "split_dynamic": case(
        lambda x: splits(x),
        X,
        dynamic="all",
        more=[(floats(2, 9, 4),)],
        bad=[(floats(2, 8, 4),), (floats(2, 6, 6),)],
    ),
    "split_by_input": case(
        lambda x, n: paddle.split(x, [n, 2], axis=1),
        X,
        np.array([4], "int32"),
        dynamic=(),
        more=[(X, np.array([-1], "int32"))],
        bad=[(X, np.array([3], "int32"))],
    ),
    "repeat": case(lambda x: repeats(x), floats(2, 1, 3), more=[(floats(1, 1, 3),)]),
    "repeat_dynamic": case(lambda x: repeats(x), ints(2, 1, 3), dynamic="all"),
    "repeat_by_input": case(
        lambda x, shape, times: [x.expand(shape), x.tile(times), x.repeat_interleave(times, 0)],
        floats(3, 1),
        np.array([2, -1, 4], "int32"),
        np.array([2, 1, 3], "int32"),
        dynamic=[(0,), (), ()],
    ),
    "repeat_interleave_by_input": case(
        lambda x, times: x.repeat_interleave(times, 1),
        floats(2, 4),
        np.array([0, 2, 0, 3]),
        dynamic="all",
        more=[(floats(1, 3), np.array([1, 2, 0]))],
        bad=[(floats(1, 3), np.array([1, -2, 3])), (floats(1, 3), np.array([1, 2]))],
    ),
    "broadcast": case(
        lambda x, y, flags: [
            paddle.broadcast_tensors([x[:, :1], y, x[0, 0]]),
            x[:1, :1].expand_as(y),
            paddle.broadcast_to(flags.detach(), [2, 3]),
            flags.detach().tile([2, 2]),
            x[0, 0, 0].expand([2]),
            x[0, 0, 0].tile([2]),
        ],
        X,
        Y,
        bools(3),
        dynamic=[(0,), (0,), ()],
    ),
    "meshgrid": case(
        lambda x, y: [paddle.meshgrid(x, y), paddle.meshgrid(y, x, x[0])], floats(2), floats(3)
    ),
    "partial": case(
        lambda x, y: [
            partial("partial_concat", [x, y], start_index=1, length=2),
            partial("partial_concat", [x, y], start_index=-2, length=-1),
            partial("partial_sum", [x, y], start_index=1, length=2),
        ],
        floats(2, 4),
        floats(2, 4, seed=1),
        only="paddle2",
        oracle="saved",
    ),
    "old_expand": case(
        lambda x: raw_op("expand", {"X": x}, {"Out": "float32"}, expand_times=[2, 3]),
        floats(2, 2),
        only="paddle2",
        oracle="saved",
    ),
}
