import numpy as np
import paddle
from paddle import linalg

from tests.op_cases.case import case, floats

SINGULAR = np.float32([[[1, 2, 3], [0, 1, 5], [1, 2, 3]]])
NEEDS_PIVOTS = np.float32([[[0, 1, 0], [0, 0, 2], [3, 0, 0]], [[0, 1, 0], [1, 0, 0], [0, 0, 1]]])


def triangles(x, y):
    flags = [(True, False, False), (False, False, True), (True, True, True), (False, True, False)]
    solutions = [linalg.triangular_solve(x, y, *each) for each in flags]
    return solutions + [linalg.cholesky_solve(y, x, upper) for upper in (True, False)]


CASES = {
    "determinants": case(
        lambda x: [linalg.det(x), linalg.slogdet(x), linalg.det(x[0]), linalg.slogdet(x[0])],
        floats(2, 4, 4),
        dynamic="all",
        more=[(SINGULAR,), (NEEDS_PIVOTS,), (floats(3, 1, 1),), (floats(1, 3, 3) * 1e-20,)],
    ),
    "slogdet_as_a_pair": case(
        lambda x: list(paddle.compat.slogdet(x)),
        floats(2, 3, 3),
        more=[(SINGULAR,), (floats(1, 3, 3) * 1e-20,)],
        only="paddle3",
    ),
    "inverses_and_powers": case(
        lambda x: (
            [linalg.inv(x), linalg.inv(x[0])] + [linalg.matrix_power(x, n) for n in (-2, 0, 1, 6)]
        ),
        floats(2, 3, 3),
        dynamic=(),
        more=[(NEEDS_PIVOTS,)],
        bad=[(SINGULAR.repeat(2, axis=0),)],
    ),
    "inverse_float64": case(
        lambda x: [linalg.inv(x), linalg.det(x)],
        floats(2, 1, 9, 9, dtype="float64"),
        rtol=1e-10,
        atol=1e-11,
    ),
    "solve": case(
        lambda x, y: [
            linalg.solve(x, y),
            linalg.solve(x[0], y),
            linalg.solve(x, y[0]),
            linalg.solve(x, y[0, :, 0]),
            linalg.solve(x, y[:, :, 0]),
        ],
        floats(2, 3, 3),
        floats(2, 3, 4),
        dynamic=(),
    ),
    "solve_batches": case(lambda x, y: linalg.solve(x, y), floats(2, 3, 3), floats(2, 3, 4)),
    "solve_vectors": case(
        lambda x, y: linalg.solve(x, y),
        floats(2, 3, 3),
        floats(2, 3),
        more=[(floats(3, 3, 3), floats(3, 3))],
    ),
    "triangular_solve": case(
        lambda x, y: triangles(x, y), floats(2, 3, 3, low=0.5), floats(2, 3, 2)
    ),
}
