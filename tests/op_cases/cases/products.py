import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats, ints, layer_case, raw_op

LEGACY = {"only": "paddle2", "oracle": "saved"}
FLAGS = [(False, False), (False, True), (True, False), (True, True)]


def legacy(name, inputs, **attributes):
    return raw_op(name, inputs, {"Out": "float32"}, **attributes)[0]


CASES = {
    "matmul": case(
        lambda batch, square, vector: [
            paddle.matmul(x, y, *flags)
            for x, y in [(batch, square), (square, batch), (batch, batch), (vector, vector)]
            for flags in FLAGS
        ],
        *(floats(2, 1, 3, 3), floats(3, 3), floats(3)),
    ),
    "matmul_with_vectors": case(
        lambda x, v, w: [
            *(x @ v, w @ x, paddle.matmul(x, w, True), paddle.matmul(v, x, False, True)),
            *(x[0].t() @ w, paddle.mv(x[0], v), paddle.dot(v, v), paddle.dot(x[0], x[1])),
            *(paddle.inner(x, v), paddle.outer(v, w)),
        ],
        *(floats(2, 4, 3), floats(3), floats(4)),
        dynamic=[(0,), (), ()],
    ),
    "matmul_dtypes": case(
        lambda x, n: [x @ x, n @ n, n.astype("int32") @ n.astype("int32"), paddle.dot(n, n)],
        *(floats(3, 3, dtype="float64"), ints(3, 3)),
        rtol=1e-12,
    ),
    "linear": layer_case(lambda: paddle.nn.Linear(3, 4), floats(2, 3), more=[(floats(5, 3),)]),
    "linear_of_other_ranks": case(
        lambda x, w, b: [F.linear(x, w, b), F.linear(x, w), F.linear(x[0, 0], w, b)],
        *(floats(2, 2, 3), floats(3, 4), floats(4)),
        dynamic=[(0, 1), (), ()],
    ),
    "linear_v2": case(
        lambda x, w, b: [paddle._C_ops.linear_v2(x, w, b, flag) for flag in (False, True)],
        *(floats(2, 2, 3), floats(3, 3), floats(3)),
        dynamic=[(0,), (), ()],
        only="paddle3",
    ),
    "sums_of_products": case(
        lambda x, y, b: [
            paddle.bmm(x, y),
            paddle.addmm(b, x[0], y[0]),
            paddle.addmm(b[:1], x[0], y[0], 0.5, -2.0),
            paddle.linalg.multi_dot([x[0], y[0], b]),
            paddle.linalg.multi_dot([b[0], x[0], y[0], b[1]]),
            paddle.tensordot(x, y, [[2], [1]]),
        ],
        *(floats(2, 3, 4), floats(2, 4, 3), floats(3, 3)),
        dynamic=(),
    ),
    "baddbmm": case(
        lambda b, x, y: [paddle.baddbmm(b, x, y), paddle.baddbmm(b, x, y, 0.5, 2.0)],
        *(floats(2, 3, 3), floats(2, 3, 4), floats(2, 4, 3)),
        only="paddle3",
    ),
    "einsum": case(
        lambda x, y, m: [
            *(paddle.einsum(rule, x, y) for rule in ("bij,bjk->bik", "bij,bjk", "BiJ,BJk->kB")),
            *(paddle.einsum(rule, x) for rule in ("bij->jib", "bij->", "...j->...")),
            *(paddle.einsum(rule, m) for rule in ("ii->i", "ii")),
            paddle.einsum("...ij,...jk->...ik", x, m),
            paddle.einsum("bij,jk,bkl->bil", x, m, y),
            paddle.einsum("i,j->ij", m[0], m[1]),
        ],
        *(floats(2, 3, 4), floats(2, 4, 3), floats(4, 4)),
        dynamic=[(0,), (0,), ()],
    ),
    "einsum_broadcasts": case(
        lambda x: paddle.einsum("bij,bij->bi", x, x[:, :1]), floats(2, 3, 4), only="paddle3"
    ),
    "kron": case(
        lambda x, y, v: [paddle.kron(x, y), paddle.kron(v, x), paddle.kron(y, v)],
        *(floats(2, 3), floats(2, 1, 2), floats(2)),
    ),
    "cross": case(
        lambda x, y: [paddle.cross(x, y), paddle.cross(x, y, -1), paddle.cross(x, y, 1)],
        *(floats(2, 3, 3), floats(2, 3, 3, seed=1)),
        more=[(floats(3, 3, 3), floats(3, 3, 3, seed=1))],
    ),
    "trace": case(
        lambda x, n: [x.trace(), x.trace(1, 1, 2), x.trace(-1, -1, 0), x.trace(1, 2, 1), n.trace()],
        *(floats(2, 3, 4), ints(3, 3, dtype="int32")),
    ),
    "bilinear": case(
        lambda x, y, w, b: [F.bilinear(x, y, w, b), F.bilinear(x, y, w)],
        *(floats(2, 3), floats(2, 4), floats(5, 3, 4), floats(1, 5)),
        dynamic=[(0,), (0,), (), ()],
    ),
    "legacy_products": case(
        lambda x, w, b: [
            legacy("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
            legacy("matmul", {"X": x, "Y": x}, transpose_X=True),
            legacy("mul", {"X": x, "Y": w}),
            legacy("mul", {"X": x, "Y": w[:3]}, x_num_col_dims=2),
            legacy("mul", {"X": x, "Y": w.reshape([2, 3, 2, 2])}, y_num_col_dims=2),
            legacy("fc", {"Input": x, "W": w, "Bias": b}, activation_type="relu"),
            legacy("fc", {"Input": x, "W": w[:3]}, in_num_col_dims=2),
        ],
        *(floats(2, 2, 3), floats(6, 4), floats(4)),
        dynamic=[(0,), (), ()],
        **LEGACY,
    ),
}
