"""Random ops. No answer here depends on the draw, unless the op has a seed of its own.

A case named `drawn_...` takes a `scale` of 0 as its last input. With 1 it returns what it drew,
which is how tests/op_cases/test_distributions.py calls it.
"""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import DIALECT, case, floats, raw_op
from tests.op_cases.stand_ins import replaced_by, stand_in

ZERO = np.zeros((), "float32")
X, LONG = floats(2, 3), floats(400, 3)
WEIGHTS = np.array([[0, 3, 0, 1], [2, 0, 5, 0]], "float32")
CERTAIN = np.array([[0, 0, 7, 0], [1e-30, 0, 0, 0], [0, 0, 0, 1]], "float32")


def drawn(draw, *inputs, **options):
    def scaled(*given):
        results = paddle.utils.flatten(draw(*given[:-1]))
        return [each * given[-1].astype(each.dtype) for each in results]

    for key in ("more", "bad"):
        options[key] = tuple((*each, ZERO) for each in options.get(key, ()))
    return case(lambda *given: scaled(*given), *inputs, ZERO, **options)


def rows(*values):
    return np.array([values], "float32")


def legacy(name, inputs, dtype="float32", **attributes):
    return raw_op(name, inputs, {"Out": dtype}, **attributes)[0]


def truncated(seed):
    if DIALECT == "paddle2":
        options = {"shape": [2000], "mean": 1.0, "std": 0.5, "seed": seed}
        return legacy("truncated_gaussian_random", {}, **options)
    place = paddle.CPUPlace()
    return paddle._C_ops.truncated_gaussian_random(
        [2000], 1.0, 0.5, seed, 0.0, 2.0, paddle.pir.core.DataType.FLOAT32, place
    )


def in_place(x, seed):
    if DIALECT == "paddle2":
        return [
            legacy("uniform_random_inplace", {"X": x}, min=2.0, max=5.0, seed=seed),
            raw_op("gaussian_inplace", {"x": x}, {"out": "float32"}, mean=1.0, std=2.0, seed=seed),
        ]
    return [
        paddle._C_ops.uniform_inplace_(x + 0, 2.0, 5.0, seed, 0, 0, 1.0),
        paddle._C_ops.gaussian_inplace_(x + 0, 1.0, 2.0, seed),
    ]


def gaussian_like_batch(x):
    """Paddle 2.6 no longer has this op, so a uniform one is renamed."""
    if paddle.in_dynamic_mode():
        return paddle.zeros([x.shape[0], 5])
    result = legacy("uniform_random_batch_size_like", {"Input": x}, shape=[-1, 5])
    op = paddle.static.default_main_program().current_block().ops[-1].desc
    op.set_type("gaussian_random_batch_size_like")
    for name in ("min", "max", "diag_num", "diag_step", "diag_val"):
        op.remove_attr(name)
    op._set_attr("std", 2.0)
    return result


def steps(x, scale):
    """Draws in nested loops and in a branch, one row for each."""
    drawn = paddle.zeros([1, 2000])
    i = paddle.zeros([], "int32")
    while i < paddle.shape(x)[0]:
        j = paddle.zeros([], "int32")
        while j < 2:
            drawn = paddle.concat([drawn, paddle.rand([1, 2000])])
            j += 1
        last = paddle.rand([1, 2000]) if i % 2 == 0 else 1 - paddle.rand([1, 2000])
        drawn = paddle.concat([drawn, last])
        i += 1
    return drawn[1:] * scale


def prenet(x, scale):
    """Paddle 3 leaves dropout in training mode only where it lies in a branch or a loop."""
    upscaled, plain = x, x
    if x.sum() > 0:
        upscaled = F.dropout(x, 0.25, training=True)
        plain = F.dropout(x, 0.25, training=True, mode="downscale_in_infer")
    return upscaled * scale, plain * scale


def fixed_dropout(x):
    if x.sum() > 0:
        x = paddle._C_ops.dropout(x, None, 0.25, False, "upscale_in_train", 5, True)
    return x


def best(*inputs):
    return stand_in(inputs, inputs[0].topk(1))


def top_p(threshold=None, **attributes):
    """Paddle has a kernel only for CUDA."""
    operands, results = {"x": 0, "ps": 1, "threshold": threshold}, ["out", "ids"]
    defaults = {"seed": -1}
    if DIALECT == "paddle3":
        operands["topp_seed"] = None
        defaults |= {"k": 0, "mode": "truncated"}
    return replaced_by("top_p_sampling", operands, results, **defaults | attributes)


SHARES = np.array([[0.1, 0.5, 0.15, 0.25], [0.6, 0.1, 0.1, 0.2]], "float32")
TOP_P = np.array([0.4, 0.0], "float32")

CASES = {
    "drawn_gaussian": drawn(
        lambda x: [
            paddle.randn(paddle.shape(x)),
            paddle.randn([paddle.shape(x)[0], 3]),
            paddle.normal(3.0, 0.5, paddle.shape(x)),
            paddle.randn(paddle.shape(x), "float64"),
        ],
        X,
        more=[(LONG,)],
    ),
    "drawn_uniform": drawn(
        lambda x: [
            paddle.rand(paddle.shape(x)),
            paddle.rand(paddle.shape(x)),
            paddle.uniform(paddle.shape(x), min=-2.0, max=6.0),
            paddle.rand(paddle.shape(x), "float64"),
            paddle.rand([]),
        ],
        X,
    ),
    "drawn_integers": drawn(
        lambda x: [
            paddle.randint(-3, 4, paddle.shape(x)),
            paddle.randint(-(2**31), 2**31 - 1, paddle.shape(x), "int32"),
            paddle.randperm(4),
        ],
        X,
    ),
    "drawn_in_place": drawn(lambda x: in_place(x, 0), X, oracle="saved"),
    "drawn_random": drawn(
        lambda x: paddle._C_ops.random_(x + 0, 2, 7), X, only="paddle3", oracle="saved"
    ),
    "drawn_exponential": drawn(lambda x: (x + 0).exponential_(2.0), X),
    "drawn_truncated": drawn(lambda x: truncated(0) + x.sum() * 0, X, oracle="saved"),
    "drawn_bernoulli": drawn(
        paddle.bernoulli,
        rows(0.1, 0.5, 0.9),
        bad=[(rows(0.1, -0.1, 0),), (rows(1.1, 0, 0),), (rows(np.nan, 0, 0),)],
    ),
    "drawn_multinomial": drawn(
        lambda x: [
            paddle.multinomial(x),
            paddle.multinomial(x, 2),
            paddle.multinomial(x, 5, replacement=True),
        ],
        WEIGHTS,
        dynamic="all",
        bad=[(rows(1, 2, -1),), (rows(0, 0, 0),), (rows(0, 1, 0),), (rows(1, 1, np.nan),)],
    ),
    "drawn_gumbel_softmax": drawn(
        lambda x: [F.gumbel_softmax(x, 0.5), F.gumbel_softmax(x.T, hard=True, axis=0).T], X
    ),
    "drawn_poisson": drawn(paddle.poisson, rows(0, 3, 30), bad=[(rows(1, np.nan, 1),)]),
    "drawn_dirichlet": drawn(
        lambda x: paddle.distribution.Dirichlet(x).sample(), rows(0.5, 1, 4), dynamic=()
    ),
    "drawn_gamma": drawn(lambda x: paddle.standard_gamma(x), rows(0.5, 1, 4), only="paddle3"),
    "drawn_binomial": drawn(
        lambda n, p: paddle.binomial(n, p), rows(5, 80, 0), rows(0.9, 0.4, 0.5), only="paddle3"
    ),
    "drawn_top_p": drawn(best, SHARES, TOP_P, rewrite=top_p()),
    "drawn_top_p_above": drawn(best, SHARES, TOP_P, TOP_P, dynamic="all", rewrite=top_p(2)),
    "drawn_top_p_whole": drawn(
        best, SHARES, TOP_P, TOP_P, rewrite=top_p(2, mode="non-truncated"), only="paddle3"
    ),
    "drawn_sampling_id": drawn(
        lambda x: legacy("sampling_id", {"X": x}, "int64"), SHARES, only="paddle2", oracle="saved"
    ),
    "drawn_like_batch": drawn(lambda x: gaussian_like_batch(x), X, only="paddle2"),
    "drawn_steps": case(steps, X, ZERO),
    "drawn_prenet": case(prenet, abs(X), ZERO, only="paddle3"),
    "certain": case(
        lambda x: [
            paddle.multinomial(x),
            paddle.multinomial(x[0], 3, replacement=True),
            paddle.bernoulli((x > 0).astype("float32")),
            paddle.randint(5, 6, [2]),
            paddle.sort(paddle.randperm(7, "int32")),
            F.gumbel_softmax((x > 0).astype("float32") * 100, hard=True),
        ],
        CERTAIN,
    ),
    "count_at_run_time": case(
        lambda x, n: paddle.sort(paddle.multinomial(x, n)),
        *(WEIGHTS, np.array([2])),
        dynamic=[(0,), ()],
        bad=[(WEIGHTS, np.array([n])) for n in (-1, 0, 3)],
        oracle="saved",
    ),
    "bounds_at_run_time": case(
        lambda low: paddle.floor(paddle.uniform([5], min=low, max=low + 0.5)),
        np.array([3], "float32"),
        dynamic=(),
        oracle="saved",
    ),
    "shape_at_run_time": case(
        lambda shape: paddle.randn(shape) * 0,
        np.array([2, 3]),
        dynamic=(),
        more=[(np.array([4, 1]),)],
        bad=[(np.array([-2, 3]),)],
    ),
    "top_p_of_one": case(
        lambda *x: best(*x), SHARES, TOP_P, rewrite=top_p(), bad=[(SHARES, TOP_P[:1])]
    ),
    "top_p_with_seed": case(
        lambda *x: best(*x), SHARES, TOP_P, rewrite=top_p(seed=3), refused="its seed"
    ),
    "saved_seed": case(
        lambda x: [
            paddle.uniform(paddle.shape(x), min=-2.0, max=6.0, seed=7),
            paddle.uniform(paddle.shape(x), "float64", seed=-5),
            paddle.tensor.random.gaussian(paddle.shape(x), 1.0, 2.0, seed=7),
            paddle.tensor.random.gaussian([3], seed=2**31 - 1, dtype="float64"),
        ],
        X,
        more=[(LONG,)],
    ),
    "saved_seed_of_dropout": case(fixed_dropout, abs(LONG), only="paddle3", oracle="saved"),
    "saved_seed_in_place": case(lambda x: [in_place(x, 3), truncated(4)], X, oracle="saved"),
    "saved_seed_of_old_ops": case(
        lambda x: [
            legacy("sampling_id", {"X": x}, "int64", seed=3),
            legacy(
                "uniform_random_batch_size_like",
                {"Input": x},
                shape=[3, -1],
                output_dim_idx=1,
                seed=4,
            ),
            legacy(
                "uniform_random", {}, shape=[3, 3], seed=4, diag_num=3, diag_step=3, diag_val=9.0
            ),
        ],
        np.tile(SHARES, (20, 1)),
        only="paddle2",
        oracle="saved",
    ),
}
