import numpy as np
import paddle

from tests.op_cases.case import bools, case, floats, ints, raw_op

X = floats(3, 4, 5)
TIES = ints(4, 7, low=0, high=4)
NAN, INF = np.nan, np.inf
ODD = np.array([[NAN, 1, 3, -2], [2, INF, NAN, -INF], [0, -1, 5, NAN]], "float32")
LARGE = 2**60 + np.array([[3, 1, 2, 7, 0], [-5, 2**33, 4, -(2**34), 9]])
STEPS = np.array([[1, 3, 3, 5, 9], [2, 2, 4, 6, 8]], "float32")


def extremes(x):
    options = [{}, {"axis": 0}, {"axis": -1, "keepdim": True}, {"axis": 1, "dtype": "int32"}]
    options.append({"keepdim": True})
    return [find(x, **each) for find in (paddle.argmax, paddle.argmin) for each in options]


def sorts(x):
    return [
        *(paddle.sort(x), paddle.sort(x, 0, descending=True)),
        *(paddle.argsort(x, 1), paddle.argsort(x, descending=True)),
    ]


def tops(x):
    return [
        *(paddle.topk(x, 2), paddle.topk(x, 1, axis=0), paddle.topk(x, 3, 1, largest=False)),
        *(paddle.kthvalue(x, 2), paddle.kthvalue(x, 1, 0)),
    ]


def searches(sequence, values):
    return [
        paddle.searchsorted(sequence, values),
        paddle.searchsorted(sequence, values, out_int32=True, right=True),
        paddle.searchsorted(sequence[0], values),
        paddle.bucketize(values, sequence[1], right=True),
        paddle.searchsorted(sequence.astype("int64"), values),
    ]


def uniques(x):
    return [
        paddle.unique(x),
        paddle.unique(x, True, True, True),
        paddle.unique(x, True, True, True, axis=0, dtype="int32"),
        paddle.unique(x, return_counts=True, axis=1),
        paddle.unique_consecutive(x),
        paddle.unique_consecutive(x, True, True),
        paddle.unique_consecutive(x, True, True, axis=0, dtype="int32"),
        paddle.unique_consecutive(x, return_counts=True, axis=1),
    ]


def old_unique(name, x, *slots):
    outputs = {"Out": "int64", **dict.fromkeys(slots, "int32")}
    return raw_op(name, {"X": x}, outputs, dtype=2)


VALUES = np.array([[3, 0, 9.5, 4.5, NAN, INF], [2, 8, 5, -1, -INF, 6]], "float32")
REPEATS = np.array([[2, 2, 1], [2, 2, 1], [0, 0, 3], [2, 2, 1]])

CASES = {
    "extremes": case(lambda x, ids: [extremes(x), extremes(ids)], X, TIES, more=[(X[:1], TIES)]),
    "extremes_of_odd_values": case(
        lambda x, ids: [extremes(x), extremes(ids)], ODD, LARGE, dynamic="all"
    ),
    # Paddle 2 does not save the `keepdim` of kthvalue.
    "sort": case(lambda x: [sorts(x), tops(x), paddle.kthvalue(x, 3, 1, True)], X, oracle="saved"),
    "sort_odd_values": case(
        lambda x, ids: [sorts(x), tops(x), sorts(ids), tops(ids)], ODD, LARGE, dynamic="all"
    ),
    "sort_ties": case(
        lambda x: [sorts(x), sorts(x.astype("float64")), paddle.mode(x), paddle.mode(x, 0, True)],
        TIES,
        dynamic="all",
    ),
    "sort_stably": case(
        lambda x: [paddle.argsort(x, descending=way, stable=True) for way in (False, True)],
        ints(2, 50, low=0, high=3).astype("float32"),
        more=[(floats(0, 50),)],
        only="paddle3",
    ),
    "topk_by_input": case(
        lambda x, k: paddle.topk(x, k),
        X,
        np.array([2], "int32"),
        dynamic=[(0,), ()],
        bad=[(X, np.array([6], "int32"))],
    ),
    "scalar": case(
        lambda x: [x.argmax(), x.sort(), x.argsort(), x.topk(1), x.kthvalue(1), x.mode()], floats()
    ),
    "nonzero": case(
        lambda x, flags: [x.nonzero(), flags.nonzero(), paddle.nonzero(flags[0], as_tuple=True)],
        ODD,
        bools(2, 3, 2),
        more=[(np.zeros((1, 4), "float32"), np.ones((1, 3, 2), bool))],
    ),
    "search": case(lambda x, values: searches(x, values), STEPS, VALUES),
    "search_dynamic": case(
        lambda x, values: searches(x, values),
        STEPS,
        VALUES,
        dynamic="all",
        more=[(STEPS[:, :1], VALUES), (STEPS[:, :4], VALUES[:, :2])],
    ),
    "unique": case(
        lambda x: [uniques(x), uniques(x.astype("float32") - 1.5)],
        REPEATS,
        dynamic="all",
        more=[(TIES,)],
    ),
    "old_spellings": case(
        lambda x, ids: [
            raw_op("top_k", {"X": x}, {"Out": "float32", "Indices": "int64"}, k=2),
            old_unique("unique", ids, "Index"),
            old_unique("unique_with_counts", ids, "Index", "Count"),
        ],
        X,
        TIES[0],
        only="paddle2",
        oracle="saved",
    ),
}
