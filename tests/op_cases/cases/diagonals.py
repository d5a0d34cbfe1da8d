import paddle

from tests.op_cases.case import DIALECT, bools, case, floats, ints, raw_op

X = floats(3, 4, 5)


def diagonals(x):
    return [
        *(paddle.tril(x), paddle.tril(x, -1), paddle.triu(x, 2), paddle.triu(x[0], -9)),
        *(paddle.diagonal(x), paddle.diagonal(x, 1, -1, 1), paddle.diagonal(x, -2, 0, 2)),
        *(paddle.diag(x[0]), paddle.diag(x[0], -1), paddle.diag(x[0, 0], 2, padding_value=3)),
        *(paddle.diag_embed(x[0]), paddle.diag_embed(x[0], -1, 2, 0), paddle.diagflat(x[0, :2])),
    ]


def fill_diagonal(x, value, offset, wrap):
    if DIALECT == "paddle3":
        return paddle._C_ops.fill_diagonal(x, value, offset, wrap)
    return raw_op(
        "fill_diagonal", {"X": x}, {"Out": "float32"}, value=value, offset=offset, wrap=wrap
    )


CASES = {
    "diagonals": case(lambda x: diagonals(x), X),
    "diagonals_dynamic": case(
        lambda x: diagonals(x), ints(3, 4, 5) * 2**55, dynamic="all", more=[(ints(5, 3, 2),)]
    ),
    "triangles_of_other_types": case(
        lambda flags, ids: [paddle.tril(flags), paddle.triu(ids, 1)],
        bools(3, 3),
        ints(2, 3, dtype="int32"),
    ),
    "fill_diagonal": case(
        lambda x, cube: [
            [
                fill_diagonal(x, 7.0, offset, wrap)
                for offset in (0, 1, -2)
                for wrap in (False, True)
            ],
            fill_diagonal(cube, 7.0, 0, True),
        ],
        floats(7, 3),
        floats(3, 3, 3),
        dynamic=[(0,), ()],
        more=[(floats(2, 3), floats(3, 3, 3))],
        oracle="saved",
    ),
    "fill_diagonal_tensor": case(
        lambda x: [
            paddle.diagonal_scatter(x, x[:, 0].t()),
            paddle.diagonal_scatter(x, x[:, 0, :3], -1, 1, 2),
            paddle.diagonal_scatter(x[0], x[1, 0, :3], 2),
        ],
        X,
        dynamic=(),
    ),
}
