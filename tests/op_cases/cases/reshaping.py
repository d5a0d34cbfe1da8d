import numpy as np
import paddle

from tests.op_cases.case import bools, case, floats, ints, raw_op

X = floats(2, 3, 4)
EMPTY = floats(0, 3, 4)
OLD = {"only": "paddle2", "oracle": "saved"}


def reshapes(x):
    size = paddle.shape(x)
    return [
        x.reshape([0, -1]),
        x.reshape([-1, 2, 2]),
        x.reshape([0, 0, 2, 2]),
        x.reshape([-1]),
        x.reshape([size[0], size[1] * size[2]]),
        x.reshape(paddle.shape(x)[::-1]),
        x[:1, :1, :1].reshape([]),
        paddle.shape(x),
        paddle.numel(x),
    ]


def reshapes_of_rows(x):
    count = paddle.shape(x)[0]
    targets = [[count, -1], [0, -1], [2, count, 6], [-1, 4], [count, 2, -1], [0, 0, 2, 2]]
    return [x.reshape(target) for target in targets]


def flattens(x):
    spans = [(0, -1), (1, -1), (0, 1), (1, 2), (2, 3), (-2, -2)]
    return [x.flatten(first, last) for first, last in spans]


def sizes_stay_known(x):
    """Each `unsqueeze` needs its axis at load time."""
    sizes = paddle.shape(x)
    joined = paddle.concat([sizes[:1], sizes[1:]])
    _, second, _ = paddle.split(joined, 3)
    return [
        paddle.unsqueeze(x, second - 2),
        paddle.unsqueeze(x, paddle.stack([joined[2], joined[1]]) - 2),
    ]


CASES = {
    "reshape": case(lambda x: reshapes(x), X, more=[(floats(1, 3, 4),)]),
    "reshape_dynamic": case(
        lambda x: reshapes(x), X, dynamic="all", more=[(floats(5, 1, 4),)], bad=[(floats(1, 1, 3),)]
    ),
    "reshape_by_input": case(
        lambda x, shape: x.reshape(shape),
        X,
        np.array([0, 2, -1], "int32"),
        dynamic=[(0,), ()],
        more=[(X, np.array([4, 3, 2], "int32"))],
    ),
    "reshape_empty": case(
        lambda x: [
            x.reshape([paddle.shape(x)[0], 12]),
            x.reshape([0, -1]),
            x.flatten(1),
            x.flatten(0, 1),
        ],
        X,
        more=[(EMPTY,)],
        only="paddle3",
    ),
    "reshape_a_selection": case(
        lambda x: reshapes_of_rows(x[x[:, 0, 0] > 0]),
        np.abs(X),
        more=[(-np.abs(X),)],
        only="paddle3",
    ),
    "flatten": case(lambda x: flattens(x), floats(2, 3, 4, 2)),
    "flatten_dynamic": case(
        lambda x: flattens(x), floats(2, 3, 4, 2), dynamic="all", more=[(floats(1, 2, 1, 3),)]
    ),
    "flatten_empty": case(
        lambda x: flattens(x),
        floats(2, 3, 4, 2),
        dynamic="all",
        more=[(floats(0, 3, 4, 2),), (floats(2, 0, 4, 2),), (floats(2, 3, 0, 2),)],
        only="paddle3",
    ),
    "squeeze": case(
        lambda x: [x.squeeze(), x.squeeze(1), x.squeeze([-1, 2]), x.squeeze(2), x.squeeze([1, 1])],
        floats(2, 1, 3, 1),
    ),
    "squeeze_dynamic": case(
        lambda x: [x.squeeze(1), x.squeeze([-1, 1])],
        floats(2, 1, 3, 1),
        dynamic="all",
        more=[(floats(1, 1, 1, 1),)],
    ),
    "squeeze_that_changes_the_rank": case(
        lambda x: [paddle.tanh(x.squeeze()), x.squeeze(0)],
        floats(2, 1, 3),
        more=[(floats(1, 1, 3),)],
    ),
    "squeeze_before_an_op_that_needs_the_rank": case(
        lambda x: x.squeeze().flip([-2]), floats(2, 1, 3), bad=[(floats(1, 1, 3),)]
    ),
    "unsqueeze": case(
        lambda x: [x.unsqueeze(axes) for axes in (0, -1, [0, 2], [2, 0], [-1, -1], [1, 1, -2])], X
    ),
    "transpose": case(
        lambda x, flags, ids: [
            x.transpose([2, 0, 1]),
            x.transpose([0, 1, 2]),
            x.transpose([0, -1, 1]),
            paddle.moveaxis(x, 0, -1),
            flags.transpose([1, 0]),
            ids.T,
        ],
        X,
        bools(2, 3),
        ints(2, 3) * 2**55,
    ),
    "scalar": case(
        lambda x: [
            x.reshape([1, 1]),
            x.flatten(),
            x.squeeze(),
            x.unsqueeze(0),
            x.transpose([]),
            paddle.shape(x),
            paddle.numel(x),
        ],
        floats(),
    ),
    "complex": case(
        lambda x: paddle.as_real(paddle.as_complex(x).transpose([1, 0])[1:].unsqueeze(0)),
        floats(2, 3, 2),
    ),
    "sizes_stay_known": case(lambda x: sizes_stay_known(x), X),
    "old_spellings": case(
        lambda x: [
            raw_op("flatten2", {"X": x}, {"Out": "float32", "XShape": "float32"}, axis=2)[0],
            raw_op("flatten2", {"X": x}, {"Out": "float32", "XShape": "float32"}, axis=0)[0],
            *raw_op("reshape", {"X": x}, {"Out": "float32"}, shape=[0, -1]),
            *raw_op("transpose", {"X": x}, {"Out": "float32"}, axis=[1, 0, 2]),
        ],
        X,
        **OLD,
    ),
}
