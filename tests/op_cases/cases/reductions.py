import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import bools, case, floats, ints, raw_op

LEGACY = {"only": "paddle2", "oracle": "saved"}
NAN, INF = np.nan, np.inf
AXES = [(None, False), (None, True), (1, False), (-1, True), ([0, 2], False), ([-1, 1], True)]
LARGE = np.array([[3, 2**31 + 5, 7, 1] * 4, [2**58 + 1, 2**58 + 3, -1, 2**58 + 2] * 4])
WITH_NAN = np.array([[1, NAN, 2, 0], [NAN, 4, 3, NAN], [NAN] * 4, [5, 1, 7, 2]], "float32")
TIED = np.array([[1, 3, 3, 0, 0, 4, 4], [2, 2, 1, 1, 5, 0, 5]])


def over(names, axes=AXES):
    return lambda x: [
        getattr(paddle, name)(x, axis=axis, keepdim=keepdim)
        for name in names.split()
        for axis, keepdim in axes
    ]


def legacy(name, x, dtype="float32", **attributes):
    return raw_op(name, {"X": x}, {"Out": dtype}, **attributes)[0]


REDUCTION_CASES = {
    "sums": case(
        over("sum mean prod logsumexp"), floats(2, 3, 4), dynamic="all", more=[(floats(1, 1, 5),)]
    ),
    "extremes": case(over("max min amax amin"), floats(2, 3, 4)),
    "float64": case(
        over("sum mean prod logsumexp max var", AXES[::2]),
        floats(2, 3, 4, dtype="float64"),
        rtol=1e-12,
        atol=1e-14,
    ),
    "int32": case(over("sum prod max min", AXES[1:4]), ints(2, 2, 2, dtype="int32")),
    "large_int64": case(
        over("sum max min", [(None, False), (0, False), (1, True)]),
        LARGE,
        more=[(-LARGE,), (np.array([[2**63 - 1] + [0] * 15, [-(2**63)] + [0] * 15]),)],
    ),
    "booleans": case(over("all any sum"), bools(2, 3, 2), more=[(np.ones((1, 3, 2), bool),)]),
    "zero_dimensions": case(
        over("sum mean prod max min logsumexp", [(None, False), (0, False), (-1, True)]), floats()
    ),
    "empty": case(
        lambda x: [
            *over("sum mean prod", [*AXES[:3], (0, False)])(x),
            (x > 0).all(),
            (x > 0).any(),
        ],
        floats(2, 3),
        more=[(floats(0, 3),)],
        only="paddle3",
    ),
    "nan_spreads": case(
        over("max min sum", [(None, False), (0, False), (1, False)]), WITH_NAN, only="paddle3"
    ),
    "infinite_logsumexp": case(
        lambda x: x.logsumexp(1), np.array([[-INF, 1], [1000, 1001], [-1000, -1000]], "float32")
    ),
    "sum_dtypes": case(
        lambda x, n: [
            *(x.sum(1, "float64"), x.sum(1, "int64"), n.sum(0, "float32"), n.sum(0, "int32")),
            *(x.prod(1, dtype="float64"), paddle.count_nonzero(n, 1)),
        ],
        *(floats(2, 3, high=9), ints(2, 3, dtype="int32")),
    ),
    "axes_as_tensors": case(
        lambda x, axis: [x.sum(axis), x.sum(axis, keepdim=True), x.max(axis), x.cumsum(axis[0])],
        *(floats(2, 3, 4), np.array([1])),
        more=[(floats(2, 3, 4), np.array([-1]))],
        dynamic=(),
        oracle="saved",
    ),
    "norms": case(
        lambda x: [
            *(paddle.linalg.norm(x, p, 1) for p in (0, 1, 2, 3, 0.5, INF, -INF)),
            *(paddle.linalg.norm(x), paddle.linalg.norm(x, "fro", [1, 2], keepdim=True)),
            *(paddle.linalg.norm(x, 2, -1, keepdim=True), paddle.linalg.norm(x, 1)),
            *(paddle.dist(x, x[0], p) for p in (0, 1, 2, 3, INF, -INF)),
            *(F.normalize(x), F.normalize(x, 1, -1), F.pairwise_distance(x[0], x[1])),
            *(paddle.renorm(x, 2.0, 1, 3.0), paddle.renorm(x, 1.0, -1, 6.0)),
        ],
        floats(2, 3, 4),
    ),
    "reduce_as": case(
        lambda x, y, z: [paddle.reduce_as(x, y), paddle.reduce_as(x, z), paddle.reduce_as(x, x)],
        *(floats(2, 3, 4), floats(3, 1), floats(4)),
        dynamic=(),
        only="paddle3",
    ),
    "legacy_reductions": case(
        lambda x: [
            *(legacy(name, x) for name in ("mean", "l1_norm", "squared_l2_norm", "reduce_sum")),
            legacy("reduce_max", x, dim=[1], reduce_all=True),
            legacy("reduce_mean", x, dim=[-1], keep_dim=True),
            *(legacy("clip_by_norm", x, max_norm=limit) for limit in (1.0, 100.0)),
        ],
        floats(2, 3),
        **LEGACY,
    ),
}

STATISTICS_CASES = {
    "variance": case(
        lambda x: [*over("var std")(x), x.var(1, unbiased=False), x.std(unbiased=False)],
        floats(2, 3, 4) + 100,
        rtol=1e-3,
    ),
    "variance_ops": case(
        lambda x: [
            op(x, *options)
            for op in (paddle._C_ops.var, paddle._C_ops.std)
            for options in [
                ([], False, True, 1),
                ([1], True, False, 0),
                ([0, -1], False, True, 2),
                ([1], False, False, 1),
            ]
        ],
        floats(2, 3, 4),
        only="paddle3",
    ),
    "nansum_op": case(
        lambda x: [paddle._C_ops.nansum(x, axes, x.dtype, True) for axes in ([], [1])],
        WITH_NAN,
        only="paddle3",
    ),
    "median": case(
        lambda x, n: [*over("median", AXES[:4])(x), n.median(1), n.median(0)],
        *(floats(2, 3, 4), TIED),
        dynamic=(),
    ),
    "lower_median": case(
        lambda x, y: [
            *(x.median(1, mode="min"), x.median(-1, True, "min"), x.median(mode="min")),
            *(y.median(1), y.median(1, mode="min"), y.nanmedian(1, mode="min")),
        ],
        *(floats(2, 3, 4), WITH_NAN),
        only="paddle3",
    ),
    "lower_median_of_ties": case(
        lambda x: [x.median(1, mode="min")[0], x.nanmedian(1, mode="min")[0]],
        TIED.astype("float32"),
        more=[(np.ones((2, 7), "float32"),)],
        only="paddle3",
    ),
    "skipping_nan": case(
        over("nanmedian nansum nanmean", [(None, False), (0, True), (1, False), ([0, 1], True)]),
        WITH_NAN,
    ),
    "nanmedian_of_integers": case(lambda n: [n.nanmedian(0), n.nanmedian(1)], ints(4, 5)),
    "quantile": case(
        lambda x: [x.quantile(0.3, 1), x.quantile([0.1, 0.5], -1, True), x.nanquantile(0.75)],
        floats(2, 3, 4),
        dynamic=(),
    ),
    "bincount": case(
        lambda n, w: [
            *(n.bincount(), n.bincount(minlength=12), n.bincount(w)),
            *(n.astype("int32").bincount(w.astype("float64")), n.bincount(n)),
        ],
        *(ints(9, low=0, high=6), floats(9)),
        bad=[(np.array([1, -1]), floats(2))],
    ),
    "histogram": case(
        lambda x, n: [
            *(x.histogram(5), x.histogram(4, -1, 1), n.histogram(7), n.histogram(3, 0, 6)),
            (x * 0).histogram(3),
        ],
        *(np.round(floats(5, 6), 1), ints(30)),
    ),
    "weighted_histogram": case(
        lambda x, w: [
            paddle.histogram(x, 4, -1.5, 1.5, weight=w),
            paddle.histogram(x, 4, density=True),
            paddle.histogram(x, 3, -1, 1, weight=w, density=True),
        ],
        *(floats(20), floats(20, low=0, seed=1)),
        only="paddle3",
    ),
}

CUMULATIVE_CASES = {
    "cumsum": case(
        lambda x, n: [
            *(x.cumsum(), x.cumsum(0), x.cumsum(-1), x.cumsum(1, "float64"), x.sum().cumsum()),
            *(n.cumsum(1), n.astype("int32").cumsum(0), (x > 0).cumsum(1, "int64")),
        ],
        *(floats(2, 3), LARGE),
    ),
    **{
        f"scans_of_{kind}_sizes": case(
            lambda x, n: [
                *(x.cumprod(0), x.cumprod(-1), n.cumprod(1)),
                *(x.logcumsumexp(), x.logcumsumexp(1), (x * 100).logcumsumexp(0)),
                *(paddle.cummax(x, 0), paddle.cummin(x), paddle.cummax(n, -1, "int32")),
                paddle.cummin(n, 1),
            ],
            *(floats(3, 5), TIED),
            dynamic=dynamic,
            more=[(floats(1, 9), TIED[:1, :1])] if dynamic else [],
        )
        for kind, dynamic in [("fixed", ()), ("dynamic", "all")]
    },
    "running_extremes_of_nan": case(lambda x: [paddle.cummax(x, 1), paddle.cummin(x, 0)], WITH_NAN),
    "cumprod_directions": case(
        lambda x: [
            paddle._C_ops.cumprod(x, 1, exclusive, reverse)
            for exclusive in (False, True)
            for reverse in (False, True)
        ],
        floats(2, 5),
        dynamic="all",
        only="paddle3",
    ),
    "legacy_directions": case(
        lambda x: [
            legacy(name, x, axis=1, exclusive=exclusive, reverse=reverse)
            for name in ("cumsum", "logcumsumexp")
            for exclusive in (False, True)
            for reverse in (False, True)
        ],
        floats(2, 5),
        **LEGACY,
    ),
}

CASES = REDUCTION_CASES | STATISTICS_CASES | CUMULATIVE_CASES
