import numpy as np
import paddle

from tests.op_cases.case import bools, case, floats, ints, raw_op

X = floats(3, 5, 4)
LARGER = floats(4, 6, 4)


def slices(x):
    return [
        *(x[1], x[-1], x[:, 1:3], x[..., -3:], x[:, :-1, 2], x[0, -1, 2], x[:, 2:99], x[:, -99:2]),
        *(
            x[None],
            x[:, None, 1],
            x[..., None],
            x[1, None, :, -2],
            x[:, 2:2],
            x[:, : paddle.shape(x)[0]],
        ),
        paddle.slice(x, [-1, 0], [1, 0], [3, 2]),
    ]


def strided(x):
    return [
        *(x[::2], x[::-1], x[:, ::-2], x[:, 3:0:-1], x[:, -2::-3], x[:, 1::3, ::-1], x[1, ::2]),
        *(x[:, -1:-4:-2], x[:, 99:1:-1], x[-1, ::-1, 0], x[:, :-99:-1], x[:, -99::-1]),
        paddle.strided_slice(x, [1, 2], [4, 0], [0, 4], [-2, 3]),
    ]


def assigned(x, *pairs):
    results = []
    for index, value in pairs:
        y = x.clone()
        if paddle.in_dynamic_mode():
            y[index] = value
        else:  # What Paddle turns the assignment into.
            y = paddle.static.setitem(y, index, value)
        results.append(y)
    return results


def assignments(x):
    at = np.s_
    return assigned(
        x,
        (at[1], 2.5),
        (at[-1, 1:3], float("-inf")),
        (at[...], 1),
        (at[:, 1:-1, -2:], 0),
        (at[::2, :, 1::2], 7),
        (at[:, ::-2], x[:, :1]),
        (at[:, 3:0:-1], x[:, :3]),
        (at[:, 0], x[:, 1]),
        (at[0, :, 1], x[1, :, 2]),
        (at[:, 1], np.arange(4, dtype="float32")),
        (at[1, 2], x[:1, :1]),
        (at[:, None, 1], x[:, :1]),
        (at[0, 1, 2], x[2, 2, 2]),
        (at[:, 2:2], 3),
        (at[:, : paddle.shape(x)[0]], x[0, 0]),
    )


def moved(x):
    return [
        *(x.flip([0]), x.flip([1, -1]), paddle.rot90(x, 1, [1, 2])),
        *(x.roll(1), x.roll(-7, 1), x.roll([2, -1], [0, -1]), x.roll(0, 0)),
        paddle.crop(x, [2, 3, 2], [1, 0, 2]),
        paddle.crop(x, [2, 2, 4]),
    ]


def bounds(*numbers):
    return tuple(np.array(number, "int32") for number in numbers)


CASES = {
    "slice": case(lambda x: slices(x), X, more=[(floats(2, 5, 4),)], bad=[(floats(1, 5, 4),)]),
    "slice_dynamic": case(lambda x: slices(x), X, dynamic="all", more=[(LARGER,)]),
    "slice_by_input": case(
        lambda x, start, end: [x[:, start:end], x[start], x[:, start:end:2], x[:, start, end]],
        X,
        *bounds(1, 3),
        more=[(X, *bounds(-3, -2)), (X, *bounds(0, -1))],
        bad=[(X, *bounds(3, 3))],
    ),
    "slice_by_vectors": case(
        lambda x, starts, ends, steps: [
            paddle.slice(x, [0, 2], starts, ends),
            paddle.strided_slice(x, [0, 2], starts, ends, paddle.abs(steps)),
            paddle.strided_slice(x, [0, 2], ends, starts, steps),
        ],
        X,
        *bounds([0, 1], [2, 3], [-1, -2]),
        dynamic=[(0,), (), (), ()],
    ),
    "strided": case(lambda x: strided(x), X, oracle="saved"),
    "strided_dynamic": case(lambda x: strided(x), X, dynamic="all", more=[(LARGER,)]),
    "assign": case(lambda x: assignments(x), X),
    "assign_dynamic": case(lambda x: assignments(x), X, dynamic="all", more=[(LARGER,)]),
    "assign_by_input": case(
        lambda x, y, start, end: assigned(x, (np.s_[:, start:end], y), (np.s_[start, end], 1.0)),
        X,
        floats(2, 4),
        *bounds(1, 3),
        more=[(X, floats(1, 4), *bounds(-3, -2))],
        bad=[(X, floats(2, 4), *bounds(1, 2)), (X, floats(1, 4), *bounds(3, 4))],
    ),
    "assign_other_types": case(
        lambda flags, ids, wide: [
            assigned(flags, (np.s_[:, 0], True), (np.s_[:, ::2], False)),
            assigned(ids, (np.s_[:, 1], 2**40), (np.s_[:, :2], wide[:, :2].astype("int64"))),
            assigned(wide, (np.s_[0], 0.1)),
        ],
        bools(2, 3),
        ints(2, 3) * 2**55,
        floats(2, 3, dtype="float64"),
        rtol=1e-12,
        atol=0,
    ),
    "move": case(lambda x: moved(x), X, more=[(floats(4, 5, 4),)], bad=[(floats(2, 5, 4),)]),
    "move_dynamic": case(lambda x: moved(x), X, dynamic="all", more=[(LARGER,)]),
    "roll_by_input": case(
        lambda x, shifts: x.roll(shifts, [0, 1]),
        X,
        np.array([4, -1]),
        dynamic=[(0,), ()],
        oracle="saved",
    ),
    "crop_to_the_end": case(
        lambda x, offsets: paddle.crop(x, [-1, 2, -1], offsets), X, *bounds([1, 2, 0]), dynamic=()
    ),
    "old_spellings": case(
        lambda x: [
            raw_op("reverse", {"X": x}, {"Out": "float32"}, axis=[0, 2]),
            raw_op("crop", {"X": x}, {"Out": "float32"}, shape=[2, 2, 2], offsets=[1, 1, 0]),
            raw_op("crop", {"X": x, "Y": x[1:, 2:]}, {"Out": "float32"}, offsets=[0, 1, 0]),
        ],
        X,
        dynamic=(),
        only="paddle2",
        oracle="saved",
    ),
}
